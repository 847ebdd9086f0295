"""QuantizedLinear and QuantizedEmbedding, eager and traced."""

import copy
import gc
import io
import pickle
import tracemalloc
from pathlib import Path

import pytest

import qloom

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

from qloom.torch import QuantizedEmbedding, QuantizedLinear, quantize_model  # noqa: E402

FOUR, EIGHT = "ggml.q4_0", "ggml.q8_0"


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(512, 256).requires_grad_(False)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("leading", [(), (0,), (2, 37)])
def test_a_layer_is_qlooms_matmul(linear, set_threads, leading, dtype, threads):
    set_threads(threads)
    x = torch.randn(*leading, 1024).to(dtype)[..., ::2]
    layer = QuantizedLinear(linear.weight, linear.bias, FOUR)
    expected = qloom.matmul(x, qloom.quantize(linear.weight, FOUR), bias=linear.bias, dtype=dtype)
    torch.testing.assert_close(layer(x), expected, rtol=0, atol=0)
    assert layer.nbytes == 256 * 512 * 18 // 32
    with pytest.raises(ValueError, match="takes 512 features"):
        layer(torch.ones(2, 256))


def test_blocks_run_along_the_inputs_whichever_axis_the_scheme_names(linear):
    plain, turned = (
        QuantizedLinear(linear.weight, None, f"bits=4,block=32,axis={axis}") for axis in (1, 0)
    )
    x = torch.randn(3, 512)
    assert torch.equal(plain.weight, turned.weight)
    torch.testing.assert_close(plain(x), turned(x))


def test_gradients_pass_through(linear):
    layer = QuantizedLinear(linear.weight, linear.bias, FOUR)
    x = torch.randn(3, 512, requires_grad=True)
    layer(x).sum().backward()
    torch.testing.assert_close(x.grad, layer.weight.sum(0).expand(3, -1))


def test_a_layer_survives_copies_and_state_dicts(linear):
    layer, x = QuantizedLinear(linear.weight, linear.bias, FOUR), torch.randn(3, 512)
    expected = layer(x)
    blank = QuantizedLinear(torch.zeros(256, 512), torch.zeros(256), FOUR)
    assert not blank(x).any()
    blank.load_state_dict(layer.state_dict())
    for twin in blank, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert torch.equal(twin(x), expected)
        twin.bias += 1
        torch.testing.assert_close(twin(x), expected + 1)
    with pytest.raises(ValueError, match="the state's scheme"):
        QuantizedLinear(linear.weight, linear.bias, EIGHT).load_state_dict(layer.state_dict())


def test_what_the_first_release_pickled_opens():
    saved = torch.load(Path(__file__).parents[1] / "release/v1/layers.pt", weights_only=False)
    model = saved["model"]
    assert [type(layer) for layer in model] == [QuantizedLinear] * 2
    torch.testing.assert_close(model(saved["x"]), saved["y"])
    model[0] = QuantizedLinear(torch.zeros(4, 64), torch.zeros(4), FOUR, "float")
    model.load_state_dict(saved["state"])
    torch.testing.assert_close(copy.deepcopy(model)(saved["x"]), saved["y"])
    assert (saved["quantized"].dequantize() == saved["decoded"].numpy()).all()


def test_a_layer_holds_its_weights_once(linear):
    QuantizedLinear(linear.weight, None, FOUR)  # fills the caches
    tracemalloc.start()
    layer = QuantizedLinear(linear.weight, None, FOUR)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert layer.nbytes <= held < 1.15 * layer.nbytes


@pytest.mark.parametrize("isa", [qloom.isas()[0], "portable", "interpreter"])
@pytest.mark.parametrize("scheme", [FOUR, "ggml.q4_k", "gptq", "nvfp4"])
def test_the_state_is_the_stored_bytes_on_every_isa(linear, scheme, isa):
    weight = linear.weight[:203]
    q = qloom.quantize(weight.T if scheme == "gptq" else weight, scheme)
    with qloom.limit_isa(isa):
        layer = QuantizedLinear(weight, None, scheme)
    state = layer.state_dict()["_extra_state"]
    assert bytes(state.numpy()) == q.scheme.text.encode() + b"\0" + q.to_bytes()
    assert layer.packed.nbytes < 1.3 * q.nbytes


def test_a_state_needs_no_weight_and_fits_no_float_layer(linear):
    layer = QuantizedLinear(linear.weight, linear.bias, FOUR)
    state = layer.state_dict()
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        linear.load_state_dict(state, strict=False)
    del state["weight"]
    layer.load_state_dict(state)
    with pytest.raises(RuntimeError, match=r"Unexpected key.*weight"):
        layer.load_state_dict(state | {"weight": linear.weight})


def test_other_inputs_are_converted_or_refused(linear):
    layer, x = QuantizedLinear(linear.weight, linear.bias, FOUR), torch.randn(3, 512)
    assert torch.equal(layer(x.double()), layer(x).double())
    with pytest.raises(ValueError, match="runs on the CPU"):
        layer(x.to("meta"))
    with pytest.raises(ValueError, match="must hold floats"):
        layer(x.int())
    layer.bias = torch.zeros(3)
    with pytest.raises(ValueError, match="bias must have shape"):
        layer(x)


def test_a_parent_that_reads_the_weight_gets_its_own_type(linear):
    """As Mamba reads dt_proj's."""
    layer = QuantizedLinear(linear.weight.bfloat16(), None, FOUR)
    expected = qloom.quantize(linear.weight.bfloat16(), FOUR).dequantize()
    torch.testing.assert_close(layer.weight, expected.bfloat16(), rtol=0, atol=0)
    torch.testing.assert_close(layer.float().weight, expected, rtol=0, atol=0)


def test_an_embedding_gives_dequantized_rows_in_its_type(linear):
    layer, rows = QuantizedEmbedding(linear.weight, FOUR), torch.tensor([[255, 0], [7, 7]])
    table = qloom.quantize(linear.weight, FOUR).dequantize()
    assert torch.equal(layer.weight, table)
    for dtype in torch.float32, torch.bfloat16, torch.float64:
        torch.testing.assert_close(layer.to(dtype)(rows), table[rows].to(dtype), rtol=0, atol=0)
    for row in -1, 256:
        with pytest.raises(ValueError, match="beyond"):
            layer(torch.tensor([row]))


@pytest.fixture
def tied():
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Embedding(50, 64), nn.Linear(64, 64), nn.Linear(64, 50, bias=False))
    model[2].weight = model[0].weight
    return quantize_model(model, FOUR)


def test_tied_layers_share_their_bytes_in_copies_too(tied):
    rows = torch.arange(50).flip(0)
    for model in tied, copy.deepcopy(tied), pickle.loads(pickle.dumps(tied)):
        assert model[0].packed is model[2].packed
        assert torch.equal(model[0](rows), tied[2].weight[rows])
        assert torch.equal(model(rows), tied(rows))


def exported(model, rows):
    shapes = ({0: torch.export.Dim("tokens")},)
    program, file = torch.export.export(model, (rows,), dynamic_shapes=shapes), io.BytesIO()
    assert str(program.graph).count("qloom.linear") == 2
    torch.export.save(program, file)
    return torch.export.load(file).module()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "trace",
    [
        lambda model, _: torch.compile(model, fullgraph=True, backend="aot_eager"),
        lambda model, rows: torch.export.export(model, (rows,), strict=True).module(),
        lambda model, rows: make_fx(model)(rows),
        torch.jit.trace,
        exported,
    ],
    ids=["compile", "strict export", "make_fx", "jit", "saved export"],
)
def test_a_traced_model_computes_the_same(tied, trace):
    traced, rows = trace(tied, torch.tensor([1, 2, 3])), torch.tensor([49, 0, 17])
    assert torch.equal(traced(rows), tied(rows))


def test_the_operators_pass_torchs_checks(linear):
    layer = QuantizedLinear(linear.weight, linear.bias, FOUR)
    x, bias = torch.randn(3, 512, requires_grad=True), torch.randn(256, requires_grad=True)
    ops, form = torch.ops.qloom, layer._form
    torch.library.opcheck(ops.linear, (x, layer.packed, bias, form, "int8"))
    torch.library.opcheck(ops.dequantize, (layer.packed, torch.tensor([5]), form, torch.float16))
    with pytest.raises(ValueError):
        ops.linear(x, layer.packed[:-64], None, form, "int8")
