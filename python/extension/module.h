/* qloom._core: the C library, one Python function for each C one. The package around it checks
 * that every buffer has the size that the library will assume. */
#ifndef QL_PYTHON_MODULE_H
#define QL_PYTHON_MODULE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>

#include "generator/catalog.h"
#include "qloom_observer.h"

/* Each file adds its functions to the module with one table. */
extern PyMethodDef ql_py_scheme_functions[], ql_py_kernel_functions[], ql_py_run_functions[],
    ql_py_observer_functions[], ql_py_matmul_functions[], ql_py_dlpack_functions[],
    ql_py_plan_functions[], ql_py_norm_functions[], ql_py_attention_functions[];

/* Raises ValueError with the error's message, and returns NULL. */
PyObject *ql_py_raise(const qloom_error *error);

/* A capsule that owns a copy of the value. `kind` is a literal that names its type. */
PyObject *ql_py_box(const void *value, size_t size, const char *kind);

/* Converters for the "O&" format. Schemes and kernels come as borrowed pointers. */
int ql_py_to_scheme(PyObject *object, void *scheme);
int ql_py_to_kernel(PyObject *object, void *kernel);
int ql_py_to_shape(PyObject *object, void *shape);
int ql_py_to_address(PyObject *object, void *address);

/* Adds a list of entries, as bytes, to the catalog. */
bool ql_py_add_entries(ql_catalog *catalog, PyObject *entries);

/* The buffers that one call holds. Start with a count of zero, and always release them. */
enum { QL_PY_MAX_BUFFERS = 2 * QLOOM_MAX_FIELDS + 8 };
typedef struct ql_py_buffers {
    int count;
    Py_buffer view[QL_PY_MAX_BUFFERS];
} ql_py_buffers;

/* Holds an object's buffer. None gives an empty view whose address is NULL. */
const Py_buffer *ql_py_borrow(ql_py_buffers *buffers, PyObject *object, int flags);
void ql_py_release(ql_py_buffers *buffers);

/* From a list of (field, array) for what is stored, and (field, array, type) for what is given. */
bool ql_py_bind_parameters(ql_py_buffers *buffers, PyObject *parameters, void **stored,
                           qloom_given *given);

/* Fills in an observer from a pair of its settings and its state. */
bool ql_py_bind_observer(ql_py_buffers *buffers, PyObject *pair, qloom_observer *observer);

#endif
