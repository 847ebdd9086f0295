#include "module.h"

#include <string.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

PyObject *ql_py_raise(const qloom_error *error) {
    /* Not PyErr_SetString: a message may have been cut in the middle of a character. */
    return PyErr_Format(PyExc_ValueError, "%s", error->message);
}

static void free_box(PyObject *box) {
    PyMem_Free(PyCapsule_GetPointer(box, PyCapsule_GetName(box)));
}

PyObject *ql_py_box(const void *value, size_t size, const char *kind) {
    void *copy = PyMem_Malloc(size);
    if (!copy) return PyErr_NoMemory();
    PyObject *box = PyCapsule_New(memcpy(copy, value, size), kind, free_box);
    if (!box) PyMem_Free(copy);
    return box;
}

int ql_py_to_shape(PyObject *object, void *shape) {
    qloom_shape *result = shape;
    Py_ssize_t rank = PyTuple_Size(object);
    if (rank > QLOOM_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d axes, not %zd", QLOOM_MAX_RANK,
                     rank);
    if (rank < 0 || rank > QLOOM_MAX_RANK) return 0;
    result->rank = (int)rank;
    for (int axis = 0; axis < rank; axis++) {
        result->extent[axis] = PyLong_AsLongLong(PyTuple_GetItem(object, axis));
        if (result->extent[axis] == -1 && PyErr_Occurred()) return 0;
    }
    return 1;
}

const Py_buffer *ql_py_borrow(ql_py_buffers *buffers, PyObject *object, int flags) {
    static const Py_buffer nothing;
    if (object == Py_None) return &nothing;
    if (buffers->count == QL_PY_MAX_BUFFERS) {
        PyErr_SetString(PyExc_ValueError, "too many arrays for one call");
        return NULL;
    }
    /* Never with PyBUF_FORMAT, which NumPy refuses for bfloat16. */
    Py_buffer *view = &buffers->view[buffers->count];
    if (PyObject_GetBuffer(object, view, flags) < 0) return NULL;
    buffers->count++;
    return view;
}

void ql_py_release(ql_py_buffers *buffers) {
    while (buffers->count > 0) PyBuffer_Release(&buffers->view[--buffers->count]);
}

/* Adds a tuple of the names that name(0), name(1), ... return before NULL. */
static bool add_names(PyObject *module, const char *attribute, const char *(*name)(size_t)) {
    Py_ssize_t count = 0;
    while (name((size_t)count)) count++;
    PyObject *names = PyTuple_New(count);
    for (Py_ssize_t i = 0; names && i < count; i++) {
        PyObject *text = PyUnicode_FromString(name((size_t)i));
        if (!text || PyTuple_SetItem(names, i, text) < 0) Py_CLEAR(names);
    }
    bool added = PyModule_AddObjectRef(module, attribute, names) == 0;
    Py_XDECREF(names);
    return added;
}

static const char *type_name(size_t index) {
    return qloom_type_name((qloom_type)index);
}

static const char *op_name(size_t index) {
    return qloom_op_name((qloom_op)index);
}

static const char *field_name(size_t index) {
    return qloom_field_name((qloom_field)index);
}

int ql_py_to_address(PyObject *object, void *address) {
    *(void **)address = PyLong_AsVoidPtr(object);
    return !PyErr_Occurred();
}

/* glibc keeps freed blocks of up to 32 MB, which is most of a model's matrices. */
static PyObject *trim_heap(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
    Py_RETURN_NONE;
}

static PyMethodDef own_functions[] = {{"trim_heap", trim_heap, METH_NOARGS, NULL}, {0}};

static bool fill(PyObject *module) {
    PyMethodDef *tables[] = {ql_py_scheme_functions,
                             ql_py_kernel_functions,
                             ql_py_run_functions,
                             ql_py_observer_functions,
                             ql_py_matmul_functions,
                             ql_py_dlpack_functions,
                             ql_py_plan_functions,
                             ql_py_norm_functions,
                             ql_py_attention_functions,
                             own_functions,
                             NULL};
    for (PyMethodDef **table = tables; *table; table++)
        if (PyModule_AddFunctions(module, *table) < 0) return false;
    return PyModule_AddStringConstant(module, "VERSION", qloom_version()) == 0 &&
           add_names(module, "TYPES", type_name) && add_names(module, "OPS", op_name) &&
           add_names(module, "FIELDS", field_name) && add_names(module, "ISAS", qloom_cpu_isa) &&
           add_names(module, "PRESETS", qloom_preset_name);
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "qloom._core", .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill(module)) Py_CLEAR(module);
    return module;
}
