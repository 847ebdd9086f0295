/* Observers. Python keeps their settings in a tuple and their state in an array. */
#include "module.h"

static bool read_settings(PyObject *settings, qloom_observer *observer) {
    int rule;
    Py_ssize_t blocks, depth;
    *observer = (qloom_observer){.size = sizeof *observer};
    if (!PyArg_ParseTuple(settings, "niffnfi", &blocks, &rule, &observer->rate, &observer->start,
                          &depth, &observer->highest, &observer->margin))
        return false;
    observer->rule = (qloom_observer_rule)rule;
    observer->blocks = (size_t)blocks;
    observer->depth = depth < 0 ? 0 : (size_t)depth;
    return true;
}

bool ql_py_bind_observer(ql_py_buffers *buffers, PyObject *pair, qloom_observer *observer) {
    PyObject *settings, *state;
    if (!PyArg_ParseTuple(pair, "OO", &settings, &state) || !read_settings(settings, observer))
        return false;
    const Py_buffer *view = ql_py_borrow(buffers, state, PyBUF_WRITABLE);
    if (view) observer->state = view->buf;
    return view != NULL;
}

/* For each part, the index of its first float, or -1. */
static PyObject *part_offsets(const qloom_observer *observer) {
    PyObject *offsets = PyTuple_New(QLOOM_OBSERVED_HISTORY + 1);
    for (int part = 0; offsets && part <= QLOOM_OBSERVED_HISTORY; part++) {
        const float *first = qloom_observer_part(observer, (qloom_observed)part);
        PyObject *offset = PyLong_FromSsize_t(first ? first - observer->state : -1);
        if (!offset || PyTuple_SetItem(offsets, part, offset) < 0) Py_CLEAR(offsets);
    }
    return offsets;
}

/* Returns the state before any data, and where its parts lie. */
static PyObject *start_observer(PyObject *module, PyObject *settings) {
    (void)module;
    qloom_observer observer;
    if (!read_settings(settings, &observer)) return NULL;
    size_t bytes = qloom_observer_floats(&observer) * sizeof(float);
    PyObject *state = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    if (!state) return NULL;
    observer.state = (void *)PyByteArray_AsString(state);
    qloom_error error;
    if (qloom_observer_reset(&observer, &error)) {
        Py_DECREF(state);
        return ql_py_raise(&error);
    }
    return Py_BuildValue("NN", state, part_offsets(&observer));
}

PyMethodDef ql_py_observer_functions[] = {
    {"start_observer", start_observer, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
