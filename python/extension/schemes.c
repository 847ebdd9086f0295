/* Schemes, catalogs, and what a scheme stores for a shape. */
#include "module.h"

#include "scheme/program.h"

static const char scheme_kind[] = "qloom_scheme";

int ql_py_to_scheme(PyObject *object, void *scheme) {
    const qloom_scheme **result = scheme;
    *result = PyCapsule_GetPointer(object, scheme_kind);
    return *result != NULL;
}

static const char *find_preset(void *presets, const char *name) {
    PyObject *text = PyDict_GetItemString(presets, name);
    return text ? PyBytes_AsString(text) : NULL;
}

static PyObject *parse(PyObject *module, PyObject *args) {
    (void)module;
    const char *text;
    PyObject *presets;
    if (!PyArg_ParseTuple(args, "sO!", &text, &PyDict_Type, &presets)) return NULL;
    qloom_scheme scheme;
    qloom_error error;
    if (ql_scheme_parse(&scheme, text, find_preset, presets, &error)) return ql_py_raise(&error);
    return ql_py_box(&scheme, sizeof scheme, scheme_kind);
}

/* Sets dict[name] to a new reference, which is NULL if making it failed. */
static bool put(PyObject *dict, const char *name, PyObject *value) {
    bool is_set = value && PyDict_SetItemString(dict, name, value) == 0;
    Py_XDECREF(value);
    return is_set;
}

static bool has_range_gradients(const ql_scheme *scheme) {
    ql_program program;
    ql_compile(scheme, QLOOM_F32, &program);
    return program.min_grad != QL_NO_NODE || program.max_grad != QL_NO_NODE;
}

static PyObject *block_text(const ql_format *format) {
    switch (format->blocking) {
    case QL_BLOCK_RUN: return PyUnicode_FromFormat("%d", format->block);
    case QL_BLOCK_TILE: return PyUnicode_FromFormat("%dx%d", format->block_rows, format->block);
    case QL_BLOCK_TOKEN: return PyUnicode_FromString("token");
    case QL_BLOCK_CHANNEL: return PyUnicode_FromString("channel");
    case QL_BLOCK_MAP: return PyUnicode_FromString("map");
    default: return PyUnicode_FromString("tensor");
    }
}

static PyObject *axis_text(const ql_format *format) {
    if (format->axis == QL_FLAT) return PyUnicode_FromString("flat");
    if (format->axis == format->last_axis) return PyUnicode_FromFormat("%d", format->axis);
    return PyUnicode_FromFormat("%d:%d", format->axis, format->last_axis);
}

/* Where each packed zero point of a store unit is; empty if they are in order. */
static PyObject *zero_places(const ql_format *format) {
    const ql_field_format *zero = &format->field[QLOOM_ZERO];
    char places[QL_MAX_UNIT_BITS];
    const int count = zero->reordered ? 8 * format->unit_bytes / zero->bits : 0;
    for (int i = 0; i < count; i++) places[i] = (char)zero->place[i];
    return PyBytes_FromStringAndSize(places, count);
}

static PyObject *describe(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *opaque;
    if (!PyArg_ParseTuple(args, "O&", ql_py_to_scheme, &opaque)) return NULL;
    const ql_scheme *scheme = ql_scheme_of(opaque);
    const ql_format *format = &scheme->format;
    const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"bits", format->bits},
        {"lo", scheme->lo},
        {"hi", scheme->hi},
        {"table_size", format->table_size},
        {"unit_bytes", format->unit_bytes},
        {"zero_offset", format->field[QLOOM_ZERO].offset},
        {"zero_carries", format->field[QLOOM_ZERO].carries},
        {"is_integer", scheme->element == QL_ELEMENT_INT},
        {"is_flat", format->axis == QL_FLAT || format->pack_axis == QL_FLAT},
        {"needs_input", scheme->decode_uses_input && scheme->input < 0},
        {"has_range_gradients", has_range_gradients(scheme)},
    };
    char text[QLOOM_MAX_SCHEME_TEXT];
    qloom_scheme_text(opaque, text, sizeof text);
    PyObject *traits = Py_BuildValue("{ss sN sN sN}", "text", text, "block", block_text(format),
                                     "axis", axis_text(format), "zero_places", zero_places(format));
    for (size_t i = 0; traits && i < sizeof numbers / sizeof *numbers; i++)
        if (!put(traits, numbers[i].name, PyLong_FromLong(numbers[i].value))) Py_CLEAR(traits);
    return traits;
}

static PyObject *levels(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *scheme;
    Py_buffer out;
    if (!PyArg_ParseTuple(args, "O&w*", ql_py_to_scheme, &scheme, &out)) return NULL;
    size_t count = qloom_scheme_levels(scheme, out.buf, (size_t)out.len / sizeof(float));
    PyBuffer_Release(&out);
    return PyLong_FromSize_t(count);
}

static PyObject *from_shape(const qloom_shape *shape) {
    PyObject *tuple = PyTuple_New(shape->rank);
    for (int axis = 0; tuple && axis < shape->rank; axis++) {
        PyObject *extent = PyLong_FromLongLong(shape->extent[axis]);
        if (!extent || PyTuple_SetItem(tuple, axis, extent) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static bool add_array(PyObject *arrays, const char *name, const qloom_array *array) {
    if (!array->present && array->shape.rank == 0)
        return true; /* the importance has only a shape */
    return put(arrays, name,
               Py_BuildValue("iNNNN", (int)array->type, from_shape(&array->shape),
                             from_shape(&array->grid), PyBool_FromLong(array->packed),
                             PyBool_FromLong(array->is_inline)));
}

static PyObject *get_sizes(PyObject *module, PyObject *args) {
    (void)module;
    const qloom_scheme *scheme;
    int type;
    qloom_shape shape;
    long long groups;
    if (!PyArg_ParseTuple(args, "O&iO&L", ql_py_to_scheme, &scheme, &type, ql_py_to_shape, &shape,
                          &groups))
        return NULL;
    qloom_sizes sizes = {.size = sizeof sizes};
    qloom_error error;
    if (qloom_get_sizes(scheme, (qloom_type)type, &shape, groups, &sizes, &error))
        return ql_py_raise(&error);

    PyObject *arrays = PyDict_New();
    bool ok = arrays && add_array(arrays, "data", &sizes.data) &&
              add_array(arrays, "codes", &sizes.codes);
    for (int field = 0; ok && qloom_field_name((qloom_field)field); field++)
        ok = add_array(arrays, qloom_field_name((qloom_field)field), &sizes.field[field]);
    if (!ok) Py_CLEAR(arrays);
    return arrays;
}

static PyObject *from_catalog(const ql_catalog *catalog) {
    PyObject *list = PyList_New((Py_ssize_t)catalog->count);
    for (size_t i = 0; list && i < catalog->count; i++) {
        const ql_catalog_entry *entry = &catalog->entries[i];
        PyObject *item =
            Py_BuildValue("ssN", entry->name, entry->text, PyBool_FromLong(entry->is_preset));
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

typedef qloom_status catalog_source(ql_catalog *catalog, const char *text, qloom_error *error);

static bool add_each(ql_catalog *catalog, catalog_source *add, PyObject *list) {
    qloom_error error;
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        const char *text = PyBytes_AsString(PyList_GetItem(list, i));
        if (!text) return false;
        if (add(catalog, text, &error)) return ql_py_raise(&error) != NULL;
    }
    return true;
}

bool ql_py_add_entries(ql_catalog *catalog, PyObject *entries) {
    return add_each(catalog, ql_catalog_add, entries);
}

/* Takes a list of paths, and one of further entries. */
static PyObject *read_catalog(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *paths, *texts;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &paths, &PyList_Type, &texts)) return NULL;
    ql_catalog catalog = {0};
    const bool is_read =
        add_each(&catalog, ql_catalog_read, paths) && ql_py_add_entries(&catalog, texts);
    PyObject *entries = is_read ? from_catalog(&catalog) : NULL;
    ql_catalog_free(&catalog);
    return entries;
}

PyMethodDef ql_py_scheme_functions[] = {
    {"parse", parse, METH_VARARGS, NULL},
    {"describe", describe, METH_VARARGS, NULL},
    {"levels", levels, METH_VARARGS, NULL},
    {"get_sizes", get_sizes, METH_VARARGS, NULL},
    {"read_catalog", read_catalog, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
