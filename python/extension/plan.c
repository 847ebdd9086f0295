/* The planner, and its judgement of what quantizing did. */
#include "module.h"

#include "models/plan/damage.h"
#include "models/plan/plan.h"
#include "pool.h"

/* From (name, shape, type, axis, is_embedding). The last two are what the tensor's layer shows. */
typedef struct layer_hint {
    int axis, is_embedding;
} layer_hint;

static bool read_tensors(PyObject *list, ql_model_plan *plan, layer_hint *hints) {
    for (size_t i = 0; i < plan->count; i++) {
        ql_planned *tensor = &plan->tensors[i];
        if (!PyArg_ParseTuple(PyList_GetItem(list, (Py_ssize_t)i), "sO&iip", &tensor->name,
                              ql_py_to_shape, &tensor->shape, &tensor->type, &hints[i].axis,
                              &hints[i].is_embedding))
            return false;
    }
    return true;
}

/* Names tell a router from a linear layer, but only guess at what a layer's class says. */
static void apply_hints(ql_model_plan *plan, const layer_hint *hints) {
    for (size_t i = 0; i < plan->count; i++) {
        ql_planned *tensor = &plan->tensors[i];
        if (hints[i].axis == QL_NO_AXIS) continue;
        tensor->axis = hints[i].axis;
        if (tensor->role <= QL_ROLE_LINEAR)
            tensor->role = hints[i].is_embedding ? QL_ROLE_EMBEDDING : QL_ROLE_LINEAR;
    }
}

static PyObject *from_plan(const ql_model_plan *plan) {
    PyObject *list = PyList_New((Py_ssize_t)plan->count);
    for (size_t i = 0; list && i < plan->count; i++) {
        const ql_planned *tensor = &plan->tensors[i];
        PyObject *item = Py_BuildValue("zN", tensor->scheme ? tensor->scheme->text : NULL,
                                       PyBool_FromLong(tensor->transposed));
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

/* `text` is a scheme, a mix or, if there is a `path` to name in messages, a plan. Returns each
 * tensor's scheme, and whether it is transposed. */
static PyObject *plan_model(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *tensors, *presets;
    const char *text, *path;
    ql_catalog catalog = {0};
    ql_model_plan plan = {.catalog = &catalog};
    long long heads_per_key, experts;
    ql_plan_rule rule = {.kind = QL_RULE_SCHEME};
    if (!PyArg_ParseTuple(args, "O!(zLL)O!sz(zz)", &PyList_Type, &tensors, &plan.model_type,
                          &heads_per_key, &experts, &PyList_Type, &presets, &text, &path,
                          &rule.glob, &rule.scheme))
        return NULL;
    plan.heads_per_key = heads_per_key;
    plan.experts = experts;
    plan.count = (size_t)PyList_Size(tensors);
    plan.tensors = PyMem_Calloc(plan.count, sizeof *plan.tensors);
    layer_hint *hints = PyMem_Calloc(plan.count, sizeof *hints);
    PyObject *result = NULL;
    if (!plan.tensors || !hints) {
        PyErr_NoMemory();
    } else if (read_tensors(tensors, &plan, hints) && ql_py_add_entries(&catalog, presets)) {
        qloom_error error;
        bool ok = ql_find_roles(&plan, &error);
        apply_hints(&plan, hints);
        ok = ok && (path ? ql_read_plan(&plan, text, path, &error)
                         : ql_plan_model(&plan, text, &rule, rule.scheme != NULL, &error));
        result = ok ? from_plan(&plan) : ql_py_raise(&error);
    }
    ql_free_plan(&plan);
    ql_catalog_free(&catalog);
    PyMem_Free(plan.tensors);
    PyMem_Free(hints);
    return result;
}

static PyObject *is_mix(PyObject *module, PyObject *args) {
    (void)module;
    const char *text;
    return PyArg_ParseTuple(args, "s", &text) ? PyBool_FromLong(ql_find_mix(text) != NULL) : NULL;
}

/* From dense weights and the f32 that they decode to. Returns None, or how they are ruined. */
static PyObject *find_ruin(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *scheme;
    PyObject *weights_array, *decoded_array;
    int type;
    Py_ssize_t threads;
    if (!PyArg_ParseTuple(args, "O&OiOn", ql_py_to_scheme, &scheme, &weights_array, &type,
                          &decoded_array, &threads))
        return NULL;
    ql_py_buffers buffers = {0};
    const Py_buffer *weights = ql_py_borrow(&buffers, weights_array, PyBUF_ND);
    const Py_buffer *decoded = weights ? ql_py_borrow(&buffers, decoded_array, PyBUF_ND) : NULL;
    ql_damage damage = {0};
    qloom_parallel team;
    if (decoded)
        ql_add_damage(&damage, weights->buf, (qloom_type)type, decoded->buf,
                      decoded->len / (Py_ssize_t)sizeof(float),
                      ql_pool_parallel(&team, (size_t)threads));
    ql_py_release(&buffers);
    if (!decoded) return NULL;
    qloom_error how;
    return Py_BuildValue("z", ql_is_ruined(&damage, scheme, (qloom_type)type, &how) ? how.message
                                                                                    : NULL);
}

PyMethodDef ql_py_plan_functions[] = {
    {"plan_model", plan_model, METH_VARARGS, NULL},
    {"is_mix", is_mix, METH_VARARGS, NULL},
    {"find_ruin", find_ruin, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
