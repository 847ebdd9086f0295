/* NumPy takes DLPack's tensors, but none of bfloat16 or float8. */
#include "module.h"

/* As much of DLPack's ABI as leads to a tensor's type. */
typedef struct dlpack_tensor {
    void *data;
    int32_t device[2], rank;
    uint8_t type_code;
} dlpack_tensor;

typedef struct dlpack_versioned {
    uint32_t major, minor;
    void *context, (*deleter)(void *);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_versioned;

enum { UNSIGNED_CODE = 1 };

static const char *const narrow_floats[UINT8_MAX + 1] = {
    [4] = "bfloat16",     [10] = "float8_e4m3fn",   [11] = "float8_e4m3fnuz",
    [12] = "float8_e5m2", [13] = "float8_e5m2fnuz", [14] = "float8_e8m0fnu",
};

/* Labels such floats as unsigned integers, and returns the name of their type; else None. */
static PyObject *relabel_dlpack(PyObject *module, PyObject *capsule) {
    (void)module;
    dlpack_tensor *tensor = NULL;
    if (PyCapsule_IsValid(capsule, "dltensor")) tensor = PyCapsule_GetPointer(capsule, "dltensor");
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        dlpack_versioned *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (versioned->major == 1) tensor = &versioned->tensor;
    }
    const char *name = tensor ? narrow_floats[tensor->type_code] : NULL;
    if (name) tensor->type_code = UNSIGNED_CODE;
    return Py_BuildValue("z", name);
}

PyMethodDef ql_py_dlpack_functions[] = {
    {"relabel_dlpack", relabel_dlpack, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
