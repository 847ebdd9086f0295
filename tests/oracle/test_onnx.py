"""The onnx presets against the node tests that onnx ships, and against ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi import _pybind_state as quantizers
from support import array, awkward_rows, quantize, rows, same_bits, same_numbers, sweep, ties_within

import qloom

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
INTEGERS = {
    getattr(TensorProto, f"{sign}INT{bits}"): f"onnx.linear,bits={bits},signed={sign != 'U'}"
    for sign in ("", "U")
    for bits in (2, 4, 8, 16)
}
FLOATS = {
    TensorProto.FLOAT8E4M3FN: "onnx.linear_float",
    TensorProto.FLOAT8E5M2: "onnx.linear_float,element=e5m2",
    TensorProto.FLOAT4E2M1: "onnx.linear_float,element=e2m1",
}


def node_tests(operator, count):
    found = sorted(NODE_TESTS.glob(f"test_{operator}*"))
    assert len(found) == count
    return pytest.mark.parametrize("folder", found, ids=lambda folder: folder.name)


def tensors(folder, side):
    return [onnx.load_tensor(path) for path in sorted(folder.glob(f"test_data_set_0/{side}_*.pb"))]


def stored_bytes(tensor):
    """As onnx serializes it, whichever field the file keeps it in."""
    return np.frombuffer(numpy_helper.from_array(numpy_helper.to_array(tensor)).raw_data, np.uint8)


def translate(node, code_type, scale, zero=None):
    """The scheme and parameters of a QuantizeLinear or DequantizeLinear node."""
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    assert attributes.keys() <= {"axis", "block_size", "output_dtype"}
    block = attributes.get("block_size") or ("channel" if scale.size > 1 else "tensor")
    scheme = f"{(INTEGERS | FLOATS)[code_type]},block={block},axis={attributes.get('axis', 1)}"
    given = {"scale": scale.astype(np.float32)}
    if code_type in INTEGERS:
        given["zero"] = 0 if zero is None else zero.astype(np.int32)
    else:
        assert zero is None or not zero.astype(np.float32).any()
    return scheme, given


def node_of(folder):
    (node,) = onnx.load(folder / "model.onnx").graph.node
    return node


@node_tests("quantizelinear", 13)
def test_quantize_node(folder):
    x, *parameters = map(numpy_helper.to_array, tensors(folder, "input"))
    (y,) = tensors(folder, "output")
    scheme, given = translate(node_of(folder), y.data_type, *parameters)
    same_numbers(quantize(x, scheme, **given).data, stored_bytes(y))


@node_tests("dequantizelinear", 14)
def test_dequantize_node(folder):
    x, *parameters = tensors(folder, "input")
    (y,) = map(numpy_helper.to_array, tensors(folder, "output"))
    scheme, given = translate(node_of(folder), x.data_type, *map(numpy_helper.to_array, parameters))
    same_bits(qloom.from_bytes(scheme, y.shape, stored_bytes(x), **given).dequantize(y.dtype), y)


def assert_dynamic(x, codes, scale, zero):
    q = quantize(x, "onnx.dynamic")
    same_bits(q.scale, scale)
    same_numbers(q.zero, zero)
    same_numbers(q.codes(), codes)


@node_tests("dynamicquantizelinear", 6)
def test_dynamic_node(folder):
    assert_dynamic(
        *map(numpy_helper.to_array, tensors(folder, "input") + tensors(folder, "output"))
    )


def session(nodes, outputs, **constants):
    """Runs a graph of one float input, x."""
    graph = helper.make_graph(
        nodes,
        "oracle",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, None)],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(array(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    running = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: running.run(None, {"x": array(x)})


@pytest.mark.parametrize("block, grid", [(0, ()), (0, (70,)), (16, (33, 5))], ids=str)
@pytest.mark.parametrize("name", ["UINT8", "INT8", "UINT16", "INT16", "UINT4", "INT4"])
def test_runtime_round_trip(name, block, grid):
    code_type = getattr(TensorProto, name)
    levels = qloom.Scheme(INTEGERS[code_type]).levels.codes
    lo, hi = int(levels[0]), int(levels[-1])
    scale = torch.rand(grid) + 0.01
    zero = array(torch.randint(lo, hi + 1, grid)).astype(helper.tensor_dtype_to_np_dtype(code_type))
    spread = scale.repeat_interleave(block, 1)[:, :70] if block else scale
    x = sweep((33, 70), spread, lo, hi, torch.float32).nan_to_num(posinf=1e6, neginf=-1e6)
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], block_size=block),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"], block_size=block),
    ]
    (y,) = session(nodes, ["y"], s=scale, z=zero)(x)
    scheme, given = translate(nodes[0], code_type, array(scale), zero)
    same_bits(quantize(x, scheme, **given).dequantize(), y)


def test_runtime_dynamic():
    run = session([helper.make_node("DynamicQuantizeLinear", ["x"], list("qsz"))], "qsz")
    for x in awkward_rows(torch.float32):
        x = ties_within(x, quantize(x, "onnx.dynamic").scale, [0])
        assert_dynamic(x, *run(x))


@pytest.mark.parametrize("length", [256, 203])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("bits, block", [(2, 16), (4, 32), (4, 128), (8, 64)])
@pytest.mark.parametrize("preset", ["onnx.nbits", "onnx.nbits_symmetric"])
def test_runtime_nbits_quantizer(preset, bits, block, dtype, length):
    scheme = f"{preset},bits={bits},block={block}"
    x = rows(dtype, length=256).reshape(-1, block)
    x = torch.cat([x, ties_within(x, quantize(x, scheme).scale, [1])]).reshape(-1, 256)[:, :length]
    q = quantize(array(x), scheme)
    data, scale = np.zeros_like(q.data), np.zeros_like(q.scale)
    zero = np.zeros((len(x), -(-scale.shape[1] * bits // 8)), np.uint8)
    weight = array(x.T.contiguous())
    quantizer = getattr(quantizers, f"quantize_matmul_{bits}bits")
    quantizer(data, weight, scale, zero, block, *x.shape, q.zero is None)

    given = {} if q.zero is None else {"zero": zero.tobytes()}
    theirs = qloom.from_bytes(scheme, x.shape, data, dtype=weight.dtype, scale=scale, **given)
    for name, values in q.params.items():
        (same_bits if name == "scale" else same_numbers)(values, theirs.params[name])
    same_numbers(q.codes(), theirs.codes())
    if length % block == 0:
        same_numbers(q.data, data)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("preset", ["onnx.nbits", "onnx.nbits_symmetric"])
def test_runtime_multiplies_by_our_bytes(preset, bits):
    """Against the identity, MatMulNBits gives back the weight."""
    q = quantize(array(rows()), f"{preset},bits={bits}")
    count, length = q.shape
    constants = {"b": q.data.reshape(count, q.scale.shape[1], -1), "s": q.scale}
    if q.zero is not None:
        after = q.data.nbytes + q.scale.nbytes
        constants["z"] = np.frombuffer(q.to_bytes()[after:], np.uint8).reshape(count, -1)
    sizes = {"K": length, "N": count, "bits": bits, "block_size": 32}
    node = helper.make_node(
        "MatMulNBits", ["x", *constants], ["y"], domain="com.microsoft", **sizes
    )
    (y,) = session([node], ["y"], **constants)(torch.eye(length))
    same_numbers(y.T, q.dequantize())
