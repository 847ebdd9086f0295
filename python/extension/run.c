/* qloom_run and qloom_observe on Python buffers, without the GIL. */
#include "module.h"

#include "api/kernel.h"

#include "pool.h"

/* A call, and what it points at. */
typedef struct bound_call {
    qloom_call call;
    qloom_observer observer; /* its state is NULL unless the call is to observe */
    int64_t in_strides[QLOOM_MAX_RANK], out_strides[QLOOM_MAX_RANK];
    ql_py_buffers *buffers;
} bound_call;

/* The strides of a view whose last axis is dense; NULL if all of it is. */
static const int64_t *strides_of(const Py_buffer *view, int64_t *strides) {
    if (!view->buf || view->ndim > QLOOM_MAX_RANK || PyBuffer_IsContiguous(view, 'C')) return NULL;
    for (int axis = 0; axis < view->ndim; axis++)
        strides[axis] = axis == view->ndim - 1 ? view->itemsize : view->strides[axis];
    return strides;
}

static bool bind_tensors(bound_call *bound, PyObject *in, PyObject *out) {
    const Py_buffer *view = ql_py_borrow(bound->buffers, in, PyBUF_STRIDED_RO);
    if (!view) return false;
    bound->call.in = view->buf;
    bound->call.in_strides = strides_of(view, bound->in_strides);

    view = ql_py_borrow(bound->buffers, out, PyBUF_STRIDED);
    if (!view) return false;
    bound->call.out = view->buf;
    bound->call.out_strides = strides_of(view, bound->out_strides);
    return true;
}

static bool bind_gradients(bound_call *bound, PyObject *gradients) {
    PyObject *grad, *min_grad, *max_grad;
    if (!PyArg_ParseTuple(gradients, "OOO", &grad, &min_grad, &max_grad)) return false;
    const Py_buffer *in = ql_py_borrow(bound->buffers, grad, PyBUF_STRIDED_RO);
    const Py_buffer *low = in ? ql_py_borrow(bound->buffers, min_grad, PyBUF_WRITABLE) : NULL;
    const Py_buffer *high = low ? ql_py_borrow(bound->buffers, max_grad, PyBUF_WRITABLE) : NULL;
    if (!high) return false;
    bound->call.grad = in->buf;
    bound->call.min_grad = low->buf;
    bound->call.max_grad = high->buf;
    return true;
}

static bool bind_parameter(ql_py_buffers *buffers, PyObject *parameter, void **stored,
                           qloom_given *given) {
    int field, type = -1;
    PyObject *array;
    if (!PyArg_ParseTuple(parameter, "iO|i", &field, &array, &type)) return false;
    if (field < 0 || field >= QLOOM_MAX_FIELDS) return PyErr_BadArgument();
    const Py_buffer *view = ql_py_borrow(buffers, array, PyBUF_ND);
    if (!view) return false;
    if (type < 0)
        stored[field] = view->buf;
    else if (view->buf)
        given[field] =
            (qloom_given){view->buf, (qloom_type)type, (size_t)(view->len / view->itemsize)};
    return true;
}

bool ql_py_bind_parameters(ql_py_buffers *buffers, PyObject *parameters, void **stored,
                           qloom_given *given) {
    for (Py_ssize_t i = 0; i < PyList_Size(parameters); i++)
        if (!bind_parameter(buffers, PyList_GetItem(parameters, i), stored, given)) return false;
    return true;
}

static PyObject *execute(const qloom_kernel *kernel, bound_call *bound, size_t threads) {
    qloom_call *call = &bound->call;
    qloom_plan plan = {.size = sizeof plan};
    qloom_error error;
    /* Packing needs no scratch, and a plan would check all its codes a second time. */
    const bool packs = ((const ql_kernel *)(const void *)kernel)->op == QLOOM_PACK;
    if (!packs && qloom_get_plan(kernel, call, &plan, &error)) return ql_py_raise(&error);
    if (plan.scratch_size > QLOOM_STACK_SCRATCH) {
        call->scratch_size = plan.scratch_size;
        call->scratch = PyMem_Malloc(plan.scratch_size);
        if (!call->scratch) return PyErr_NoMemory();
    }

    qloom_parallel pool;
    const qloom_parallel *parallel = ql_pool_parallel(&pool, threads);
    PyThreadState *thread = PyEval_SaveThread();
    qloom_status status = bound->observer.state
                              ? qloom_observe(&bound->observer, kernel, call, parallel, &error)
                              : qloom_run(kernel, call, parallel, &error);
    PyEval_RestoreThread(thread);
    PyMem_Free(call->scratch);
    if (status) return ql_py_raise(&error);
    return PyLong_FromUnsignedLong(call->findings ? *call->findings : 0);
}

static PyObject *run(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_kernel *kernel;
    PyObject *in, *out, *parameters, *gradients, *observer;
    long long groups;
    Py_ssize_t threads;
    int inspects;
    uint32_t findings = 0;
    ql_py_buffers buffers;
    buffers.count = 0;
    bound_call bound = {.call.size = sizeof(qloom_call), .buffers = &buffers};
    if (!PyArg_ParseTuple(args, "O&O&LOOO!nOOp", ql_py_to_kernel, &kernel, ql_py_to_shape,
                          &bound.call.shape, &groups, &in, &out, &PyList_Type, &parameters,
                          &threads, &gradients, &observer, &inspects))
        return NULL;
    bound.call.groups = groups;
    bound.call.findings = inspects ? &findings : NULL;

    bool is_bound =
        bind_tensors(&bound, in, out) &&
        ql_py_bind_parameters(&buffers, parameters, bound.call.field, bound.call.given) &&
        (gradients == Py_None || bind_gradients(&bound, gradients)) &&
        (observer == Py_None || ql_py_bind_observer(&buffers, observer, &bound.observer));
    PyObject *result = is_bound ? execute(kernel, &bound, (size_t)threads) : NULL;
    ql_py_release(&buffers);
    return result;
}

PyMethodDef ql_py_run_functions[] = {
    {"run", run, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
