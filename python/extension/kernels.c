/* Looking kernels up, and compiling the missing ones. */
#include "module.h"

#include "generator/on_demand.h"

static const char kernel_kind[] = "qloom_kernel";

int ql_py_to_kernel(PyObject *object, void *kernel) {
    const qloom_kernel **result = kernel;
    *result = PyCapsule_GetPointer(object, kernel_kind);
    return *result != NULL;
}

/* Returns the kernel, which borrows the scheme, and the name of its ISA. */
static PyObject *lookup(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *scheme;
    int op, type;
    qloom_lookup_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&iiz", ql_py_to_scheme, &scheme, &op, &type, &options.isa))
        return NULL;
    qloom_kernel kernel;
    qloom_error error;
    if (qloom_lookup(&kernel, scheme, (qloom_op)op, (qloom_type)type, &options, &error))
        return ql_py_raise(&error);
    return Py_BuildValue("Ns", ql_py_box(&kernel, sizeof kernel, kernel_kind),
                         qloom_kernel_isa(&kernel));
}

/* None, or why lookups will interpret. */
static PyObject *failure_of(ql_ensured result, const qloom_error *error) {
    if (result == QL_ENSURED) Py_RETURN_NONE;
    return PyUnicode_FromFormat("%s", error->message);
}

static PyObject *ensure_kernels(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *scheme;
    unsigned ops, types;
    const char *isa;
    if (!PyArg_ParseTuple(args, "O&IIz", ql_py_to_scheme, &scheme, &ops, &types, &isa)) return NULL;
    qloom_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ql_ensured result = ql_ensure_kernels(scheme, 1, ops, types, isa, &error);
    PyEval_RestoreThread(thread);
    return failure_of(result, &error);
}

static PyObject *ensure_matmul(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *weights, *activations = NULL;
    PyObject *named;
    const char *isa;
    if (!PyArg_ParseTuple(args, "O&Oz", ql_py_to_scheme, &weights, &named, &isa) ||
        (named != Py_None && !ql_py_to_scheme(named, &activations)))
        return NULL;
    qloom_error error;
    PyThreadState *thread = PyEval_SaveThread();
    ql_ensured result = ql_ensure_matmul(weights, activations, isa, &error);
    PyEval_RestoreThread(thread);
    return failure_of(result, &error);
}

PyMethodDef ql_py_kernel_functions[] = {
    {"lookup", lookup, METH_VARARGS, NULL},
    {"ensure_kernels", ensure_kernels, METH_VARARGS, NULL},
    {"ensure_matmul", ensure_matmul, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
