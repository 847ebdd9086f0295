/* qloom_matmul.h on Python buffers, without the GIL. */
#include "module.h"

#include "pool.h"
#include "qloom_matmul.h"

static const char kernel_kind[] = "qloom_matmul_kernel";

static int to_matmul_kernel(PyObject *object, void *kernel) {
    const qloom_matmul_kernel **result = kernel;
    *result = PyCapsule_GetPointer(object, kernel_kind);
    return *result != NULL;
}

/* Returns the kernel, which borrows the schemes, its ISA, and whether it is on the float path. */
static PyObject *matmul_lookup(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *weights;
    PyObject *activations;
    qloom_matmul_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&Opppz", ql_py_to_scheme, &weights, &activations,
                          &options.float_path, &options.repacked, &options.transposed,
                          &options.isa) ||
        (activations != Py_None && !ql_py_to_scheme(activations, &options.activations)))
        return NULL;
    qloom_matmul_kernel kernel;
    qloom_matmul_info info = {.size = sizeof info};
    qloom_error error;
    if (qloom_matmul_lookup(&kernel, weights, &options, &error) ||
        qloom_get_matmul_info(&kernel, &info, &error))
        return ql_py_raise(&error);
    return Py_BuildValue("Nsi", ql_py_box(&kernel, sizeof kernel, kernel_kind), info.isa,
                         info.float_path);
}

static PyObject *repacked_size(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    long long n, k;
    if (!PyArg_ParseTuple(args, "O&LL", to_matmul_kernel, &kernel, &n, &k)) return NULL;
    return PyLong_FromSize_t(qloom_repacked_size(kernel, n, k));
}

/* ---- Operands ---- */

/* A vector, or a matrix whose rows are dense and in order. */
typedef struct matrix {
    void *data;
    int64_t rows, cols, stride;
    size_t size;
} matrix;

static bool bind_matrix(ql_py_buffers *buffers, PyObject *array, int flags, matrix *bound) {
    const Py_buffer *view = ql_py_borrow(buffers, array, flags);
    if (!view) return false;
    *bound = (matrix){.data = view->buf, .size = (size_t)view->len};
    if (view->ndim != 2) return true;
    bound->rows = view->shape[0];
    bound->cols = view->shape[1];
    if (PyBuffer_IsContiguous(view, 'C')) return true;
    bound->stride = view->strides[0];
    bound->size = (size_t)((bound->rows - 1) * bound->stride + bound->cols * view->itemsize);
    return true;
}

/* From (n, k, data, parameters). */
static bool bind_weights(ql_py_buffers *buffers, PyObject *tuple, qloom_weights *w) {
    long long n, k;
    PyObject *data, *parameters;
    matrix rows;
    qloom_call holder = {0};
    if (!PyArg_ParseTuple(tuple, "LLOO!", &n, &k, &data, &PyList_Type, &parameters) ||
        !bind_matrix(buffers, data, PyBUF_STRIDED_RO, &rows) ||
        !ql_py_bind_parameters(buffers, parameters, holder.field, holder.given))
        return false;
    *w = (qloom_weights){sizeof *w, n, k, rows.data, rows.size, .stride = rows.stride};
    for (int field = 0; field < QLOOM_MAX_FIELDS; field++) w->field[field] = holder.field[field];
    return true;
}

/* From (array, type, given parameters, columns or None). */
static bool bind_activations(ql_py_buffers *buffers, PyObject *tuple, qloom_activations *a) {
    PyObject *data, *parameters, *columns;
    int type;
    matrix rows, order;
    void *unused[QLOOM_MAX_FIELDS];
    if (!PyArg_ParseTuple(tuple, "OiO!O", &data, &type, &PyList_Type, &parameters, &columns) ||
        !bind_matrix(buffers, columns, PyBUF_ND, &order) ||
        !bind_matrix(buffers, data, PyBUF_STRIDED_RO, &rows))
        return false;
    *a = (qloom_activations){sizeof *a,
                             rows.rows,
                             rows.cols,
                             rows.data,
                             (qloom_type)type,
                             .stride = rows.stride,
                             .columns = order.data};
    return ql_py_bind_parameters(buffers, parameters, unused, a->given);
}

/* ---- Calls ---- */

typedef struct operands {
    ql_py_buffers buffers;
    qloom_weights w;
    qloom_activations a;
    matrix vector, out;
    qloom_error error;
} operands;

/* `a` and `vector` may be None. Whatever the outcome, end with `finish`. */
static bool bind(operands *self, PyObject *w, PyObject *a, PyObject *vector, PyObject *out) {
    self->buffers.count = 0;
    return bind_weights(&self->buffers, w, &self->w) &&
           (a == Py_None || bind_activations(&self->buffers, a, &self->a)) &&
           bind_matrix(&self->buffers, vector, PyBUF_ND, &self->vector) &&
           bind_matrix(&self->buffers, out, PyBUF_STRIDED, &self->out);
}

static PyObject *finish(operands *self, qloom_status status) {
    ql_py_release(&self->buffers);
    if (PyErr_Occurred()) return NULL;
    if (status) return ql_py_raise(&self->error);
    Py_RETURN_NONE;
}

static PyObject *repack(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    PyObject *w, *out;
    operands self;
    if (!PyArg_ParseTuple(args, "O&OO", to_matmul_kernel, &kernel, &w, &out)) return NULL;
    if (!bind(&self, w, Py_None, Py_None, out)) return finish(&self, QLOOM_BAD_ARGUMENT);
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status =
        qloom_repack(kernel, &self.w, 0, self.w.n, self.out.data, self.out.size, &self.error);
    PyEval_RestoreThread(thread);
    return finish(&self, status);
}

static PyObject *sort_columns(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    PyObject *w, *columns, *out;
    operands self;
    if (!PyArg_ParseTuple(args, "O&OOO", to_matmul_kernel, &kernel, &w, &columns, &out))
        return NULL;
    if (!bind(&self, w, Py_None, columns, out)) return finish(&self, QLOOM_BAD_ARGUMENT);
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status =
        qloom_sort_columns(kernel, &self.w, self.vector.data, self.out.data, &self.error);
    PyEval_RestoreThread(thread);
    return finish(&self, status);
}

/* Returns whether the weights can be unpacked; with None for the codes it does no more. */
static PyObject *unpack_repacked(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    PyObject *w, *codes, *parameters;
    operands self;
    qloom_call to = {0};
    if (!PyArg_ParseTuple(args, "O&OOO!", to_matmul_kernel, &kernel, &w, &codes, &PyList_Type,
                          &parameters))
        return NULL;
    if (!bind(&self, w, Py_None, Py_None, codes) ||
        !ql_py_bind_parameters(&self.buffers, parameters, to.field, to.given))
        return finish(&self, QLOOM_BAD_ARGUMENT);
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status =
        qloom_unpack_repacked(kernel, &self.w, self.out.data, to.field, &self.error);
    PyEval_RestoreThread(thread);
    ql_py_release(&self.buffers);
    return status && codes != Py_None ? ql_py_raise(&self.error) : PyBool_FromLong(!status);
}

static qloom_status multiply(const qloom_matmul_kernel *kernel, operands *self, qloom_type type,
                             const qloom_parallel *parallel) {
    qloom_matmul_call call = {.size = sizeof call,
                              .w = &self->w,
                              .a = &self->a,
                              .m = self->a.m,
                              .c = self->out.data,
                              .c_type = type,
                              .c_stride = self->out.stride,
                              .bias = self->vector.data};
    call.scratch_size = qloom_matmul_scratch_size(kernel, &call, parallel ? parallel->workers : 1);
    enum { ALIGNMENT = 64 };
    char *memory = PyMem_Malloc(call.scratch_size + ALIGNMENT);
    if (!memory) {
        PyErr_NoMemory();
        return QLOOM_BAD_ARGUMENT;
    }
    call.scratch = memory + -(uintptr_t)memory % ALIGNMENT;
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status = qloom_matmul(kernel, &call, parallel, &self->error);
    PyEval_RestoreThread(thread);
    PyMem_Free(memory);
    return status;
}

static PyObject *matmul(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    PyObject *w, *a, *bias, *out;
    int type;
    Py_ssize_t threads;
    operands self;
    if (!PyArg_ParseTuple(args, "O&OO!OOin", to_matmul_kernel, &kernel, &w, &PyTuple_Type, &a,
                          &bias, &out, &type, &threads))
        return NULL;
    if (!bind(&self, w, a, bias, out)) return finish(&self, QLOOM_BAD_ARGUMENT);
    qloom_parallel team;
    const qloom_parallel *parallel = ql_pool_parallel(&team, (size_t)threads);
    return finish(&self, multiply(kernel, &self, (qloom_type)type, parallel));
}

/* The same for a torch layer: on torch's threads, and on dense tensors by their addresses, since
 * viewing them as buffers would take longer than a small product does. C is of A's type. */
static PyObject *linear(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    long long n, k, m;
    Py_ssize_t size, threads;
    void *w, *a, *bias, *c;
    int type;
    if (!PyArg_ParseTuple(args, "O&(LLO&n)(LO&i)O&O&n", to_matmul_kernel, &kernel, &n, &k,
                          ql_py_to_address, &w, &size, &m, ql_py_to_address, &a, &type,
                          ql_py_to_address, &bias, ql_py_to_address, &c, &threads))
        return NULL;
    operands self = {.w = {sizeof self.w, n, k, w, .data_size = (size_t)size},
                     .a = {sizeof self.a, m, k, a, .type = (qloom_type)type},
                     .vector.data = bias,
                     .out.data = c};
    qloom_parallel team;
    const qloom_parallel *parallel = ql_openmp_parallel(&team, (size_t)threads);
    return finish(&self, multiply(kernel, &self, (qloom_type)type, parallel));
}

static PyObject *adopt_openmp(PyObject *module, PyObject *args) {
    (void)module;
    const char *library;
    if (!PyArg_ParseTuple(args, "y", &library)) return NULL;
    return PyBool_FromLong(ql_adopt_openmp(library));
}

static PyObject *gather_rows(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_kernel *kernel;
    PyObject *w, *rows, *out;
    operands self;
    if (!PyArg_ParseTuple(args, "O&OOO", ql_py_to_kernel, &kernel, &w, &rows, &out)) return NULL;
    if (!bind(&self, w, Py_None, rows, out)) return finish(&self, QLOOM_BAD_ARGUMENT);
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status = qloom_gather_rows(kernel, &self.w, self.vector.data, self.out.rows,
                                                  self.out.data, self.out.stride, &self.error);
    PyEval_RestoreThread(thread);
    return finish(&self, status);
}

static PyObject *gather_repacked_rows(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_matmul_kernel *kernel;
    PyObject *w, *rows, *out;
    operands self;
    if (!PyArg_ParseTuple(args, "O&OOO", to_matmul_kernel, &kernel, &w, &rows, &out)) return NULL;
    if (!bind(&self, w, Py_None, rows, out)) return finish(&self, QLOOM_BAD_ARGUMENT);
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status =
        qloom_gather_repacked_rows(kernel, &self.w, self.vector.data, self.out.rows, self.out.data,
                                   self.out.stride, &self.error);
    PyEval_RestoreThread(thread);
    return finish(&self, status);
}

static PyObject *mix_rows(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_kernel *kernel;
    PyObject *w, *a, *out;
    operands self;
    if (!PyArg_ParseTuple(args, "O&OO!O", ql_py_to_kernel, &kernel, &w, &PyTuple_Type, &a, &out))
        return NULL;
    if (!bind(&self, w, a, Py_None, out)) return finish(&self, QLOOM_BAD_ARGUMENT);
    PyThreadState *thread = PyEval_SaveThread();
    const qloom_status status =
        qloom_mix_rows(kernel, &self.w, self.a.data, self.a.stride, self.a.m, self.out.data,
                       self.out.stride, &self.error);
    PyEval_RestoreThread(thread);
    return finish(&self, status);
}

PyMethodDef ql_py_matmul_functions[] = {
    {"matmul_lookup", matmul_lookup, METH_VARARGS, NULL},
    {"repacked_size", repacked_size, METH_VARARGS, NULL},
    {"repack", repack, METH_VARARGS, NULL},
    {"sort_columns", sort_columns, METH_VARARGS, NULL},
    {"unpack_repacked", unpack_repacked, METH_VARARGS, NULL},
    {"matmul", matmul, METH_VARARGS, NULL},
    {"linear", linear, METH_VARARGS, NULL},
    {"adopt_openmp", adopt_openmp, METH_VARARGS, NULL},
    {"gather_rows", gather_rows, METH_VARARGS, NULL},
    {"gather_repacked_rows", gather_repacked_rows, METH_VARARGS, NULL},
    {"mix_rows", mix_rows, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
