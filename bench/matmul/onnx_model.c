/* Writes an ONNX model: a protocol buffer, whose field numbers are those of onnx.proto. */
#include <stdlib.h>
#include <string.h>

#include "matmul/matmul.h"

enum { MODEL_IR_VERSION = 1, MODEL_GRAPH = 7, MODEL_OPSET = 8 };
enum { OPSET_DOMAIN = 1, OPSET_VERSION };
enum { GRAPH_NODE = 1, GRAPH_NAME, GRAPH_INITIALIZER = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_OP = 4, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_INT = 3, ATTRIBUTE_TYPE = 20 };
enum { TENSOR_EXTENT = 1, TENSOR_TYPE, TENSOR_NAME = 8, TENSOR_DATA };
enum { VALUE_NAME = 1, VALUE_TYPE, TYPE_TENSOR = 1, TYPE_ELEMENT = 1 };

enum { IR_VERSION = 9, STANDARD_OPSET = 21, IS_INT = 2, IS_FLOAT = 1, IS_UINT8 = 2 };

static const char DOMAIN[] = "com.microsoft";

static void append(ql_bytes *message, const void *data, size_t size) {
    char *grown = realloc(message->data, message->size + size);
    if (!grown) ql_die("out of memory for an ONNX model");
    memcpy(grown + message->size, data, size);
    *message = (ql_bytes){grown, message->size + size};
}

static void append_varint(ql_bytes *message, uint64_t value) {
    do {
        const uint8_t byte = (uint8_t)((value & 0x7F) | (value > 0x7F ? 0x80 : 0));
        append(message, &byte, 1);
        value >>= 7;
    } while (value);
}

static void put_int(ql_bytes *message, int field, int64_t value) {
    append_varint(message, (uint64_t)field << 3);
    append_varint(message, (uint64_t)value);
}

static void put_bytes(ql_bytes *message, int field, const void *data, size_t size) {
    append_varint(message, (uint64_t)field << 3 | 2);
    append_varint(message, size);
    append(message, data, size);
}

static void put_text(ql_bytes *message, int field, const char *text) {
    put_bytes(message, field, text, strlen(text));
}

/* Frees `part`. */
static void put_message(ql_bytes *message, int field, ql_bytes part) {
    put_bytes(message, field, part.data, part.size);
    free(part.data);
}

static ql_bytes attribute(const char *name, int64_t value) {
    ql_bytes message = {0};
    put_text(&message, ATTRIBUTE_NAME, name);
    put_int(&message, ATTRIBUTE_INT, value);
    put_int(&message, ATTRIBUTE_TYPE, IS_INT);
    return message;
}

static ql_bytes node(const ql_onnx_weights *w) {
    ql_bytes message = {0};
    put_text(&message, NODE_INPUT, "A");
    put_text(&message, NODE_INPUT, "codes");
    put_text(&message, NODE_INPUT, "scales");
    put_text(&message, NODE_OUTPUT, "C");
    put_text(&message, NODE_OP, "MatMulNBits");
    put_text(&message, NODE_DOMAIN, DOMAIN);
    put_message(&message, NODE_ATTRIBUTE, attribute("N", w->n));
    put_message(&message, NODE_ATTRIBUTE, attribute("K", w->k));
    put_message(&message, NODE_ATTRIBUTE, attribute("bits", w->bits));
    put_message(&message, NODE_ATTRIBUTE, attribute("block_size", w->block));
    put_message(&message, NODE_ATTRIBUTE, attribute("accuracy_level", w->accuracy_level));
    return message;
}

static ql_bytes tensor(const char *name, int type, qloom_shape shape, const void *data) {
    ql_bytes message = {0};
    size_t bytes = type == IS_FLOAT ? sizeof(float) : 1;
    for (int axis = 0; axis < shape.rank; axis++) {
        put_int(&message, TENSOR_EXTENT, shape.extent[axis]);
        bytes *= (size_t)shape.extent[axis];
    }
    put_int(&message, TENSOR_TYPE, type);
    put_text(&message, TENSOR_NAME, name);
    put_bytes(&message, TENSOR_DATA, data, bytes);
    return message;
}

static ql_bytes float_value(const char *name) {
    ql_bytes element = {0};
    ql_bytes type = {0};
    ql_bytes message = {0};
    put_int(&element, TYPE_ELEMENT, IS_FLOAT);
    put_message(&type, TYPE_TENSOR, element);
    put_text(&message, VALUE_NAME, name);
    put_message(&message, VALUE_TYPE, type);
    return message;
}

static ql_bytes graph(const ql_onnx_weights *w) {
    const int64_t blocks = (w->k + w->block - 1) / w->block;
    const qloom_shape codes = {3, {w->n, blocks, w->block * w->bits / 8}};
    const qloom_shape scales = {2, {w->n, blocks}};
    ql_bytes message = {0};
    put_message(&message, GRAPH_NODE, node(w));
    put_text(&message, GRAPH_NAME, "product");
    put_message(&message, GRAPH_INITIALIZER, tensor("codes", IS_UINT8, codes, w->codes));
    put_message(&message, GRAPH_INITIALIZER, tensor("scales", IS_FLOAT, scales, w->scales));
    put_message(&message, GRAPH_INPUT, float_value("A"));
    put_message(&message, GRAPH_OUTPUT, float_value("C"));
    return message;
}

static ql_bytes opset(const char *domain, int version) {
    ql_bytes message = {0};
    put_text(&message, OPSET_DOMAIN, domain);
    put_int(&message, OPSET_VERSION, version);
    return message;
}

ql_bytes ql_onnx_model(const ql_onnx_weights *weights) {
    ql_bytes message = {0};
    put_int(&message, MODEL_IR_VERSION, IR_VERSION);
    put_message(&message, MODEL_OPSET, opset("", STANDARD_OPSET));
    put_message(&message, MODEL_OPSET, opset(DOMAIN, 1));
    put_message(&message, MODEL_GRAPH, graph(weights));
    return message;
}
