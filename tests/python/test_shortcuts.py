"""A quantized model's norms and attention, against transformers' own."""

import copy
import pickle
from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
from transformers.integrations.sdpa_attention import sdpa_attention_forward  # noqa: E402

from qloom import _core, _shortcuts  # noqa: E402
from qloom.torch import quantize_model  # noqa: E402

FOUR = "ggml.q4_0"
attend = transformers.AttentionInterface()["sdpa"]
needs_kernel = pytest.mark.skipif(not _shortcuts._HAS_KERNEL, reason="NOT TESTED: no AVX-512")


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def calls(monkeypatch):
    """The names of the kernels that ran."""
    names = []
    for name in {"rms_norm", "attend"} & set(dir(_core)):
        kernel = getattr(_core, name)
        monkeypatch.setattr(_core, name, lambda *a, n=name, k=kernel: names.append(n) or k(*a))
    return names


def operands(queries, keys, width=64, dtype=torch.float32, **traits):
    traits = {"_qloom_attends": True, "is_causal": True, "num_key_value_groups": 3} | traits
    q = torch.randn(2, queries, 6, width, dtype=dtype).transpose(1, 2)
    return SimpleNamespace(**traits), q, *torch.randn(2, 2, 2, keys, width, dtype=dtype)


@needs_kernel
@pytest.mark.parametrize("scaling", [None, 3.0])
@pytest.mark.parametrize(("length", "width"), [(16, 8), (33, 128), (64, 64), (173, 80)])
def test_a_prompts_attention_is_accurate(calls, length, width, scaling):
    module, *qkv = operands(length, length, width)
    found, _ = attend(module, *qkv, None, scaling=scaling, dropout=0.0)
    exact, _ = sdpa_attention_forward(module, *(x.double() for x in qkv), None, scaling=scaling)
    torch.testing.assert_close(found, exact.float(), rtol=0, atol=1e-4 if scaling else 3e-6)
    assert calls == ["attend"]


@needs_kernel
def test_nan_spoils_the_queries_that_see_it():
    module, q, k, v = operands(70, 70)
    k[1, 0, 40, 5] = torch.nan
    expected = torch.zeros(2, 70, 6, 64, dtype=torch.bool)
    expected[1, 40:, :3] = True
    assert torch.equal(attend(module, q, k, v, None)[0].isnan(), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("queries", [1, 50])
def test_attention_agrees_in_each_type(queries, dtype):
    arguments = *operands(queries, 50, dtype=dtype), None
    found, expected = (f(*arguments, scaling=0.2)[0] for f in (attend, sdpa_attention_forward))
    torch.testing.assert_close(found, expected, rtol=0, atol=16 * torch.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"_qloom_attends": False}, {}),
        ({"is_causal": False}, {}),
        ({"keys": 40}, {}),
        ({"width": 20}, {}),
        ({"width": 136}, {}),
        ({"dtype": torch.float64}, {}),
        ({}, {"is_causal": False}),
        ({}, {"dropout": 1.0}),
        ({}, {"an_option_yet_to_come": 1}),
        ({}, {"attention_mask": torch.ones(1, 1, 32, 32).bool().triu()}),
    ],
)
def test_unusual_attention_is_left_to_torch(calls, changes, options):
    arguments = operands(**{"queries": 32, "keys": 32} | changes)
    options = {"attention_mask": None} | options
    found, expected = (f(*arguments, **options)[0] for f in (attend, sdpa_attention_forward))
    assert torch.equal(found, expected) and not calls


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_norm_agrees_in_copies_too(tiny, calls, kind, dtype):
    original = quantize_model(tiny(kind, dtype), FOUR).model.norm
    x = (torch.randn(3, 5, 75) * torch.logspace(-4, 4, 5)[:, None]).to(dtype)
    x[0, 0, 0], x[1, 1, 74] = torch.nan, torch.inf
    for norm in copy.deepcopy(original), pickle.loads(pickle.dumps(original)), original:
        norm.weight = torch.nn.Parameter(torch.randn(75, dtype=dtype))
        torch.testing.assert_close(norm(x), type(norm).forward(norm, x), equal_nan=True)
    for other in x.transpose(0, 1), x.half(), x[..., :1].clone():
        torch.testing.assert_close(norm(other), type(norm).forward(norm, other), equal_nan=True)
    assert calls == ["rms_norm"] * 3


def test_another_kind_of_norm_is_left_alone(tiny, calls):
    quantize_model(tiny("gemma", head_dim=64), FOUR).model.norm(torch.ones(128))
    assert not calls


@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_a_model_agrees_with_itself_under_autograd(tiny, calls, kind):
    model = quantize_model(tiny(kind), FOUR, activations="float")
    tokens = torch.randint(1, 50, (2, 40))
    with torch.enable_grad():
        expected = model(tokens).logits
        expected.sum().backward()
    assert not calls and model.model.layers[0].input_layernorm.weight.grad.any()
    torch.testing.assert_close(model(tokens).logits, expected)
    assert calls.count("rms_norm") == 3 and calls.count("attend") == _shortcuts._HAS_KERNEL
    options = {"output_logits": True, "return_dict_in_generate": True, "min_new_tokens": 3}
    generated = model.generate(tokens, max_new_tokens=3, **options)
    with torch.enable_grad():
        expected = model(generated.sequences[:, :-1]).logits[:, -3:]
    torch.testing.assert_close(torch.stack(generated.logits, 1), expected)
    assert calls.count("attend") == 2 * _shortcuts._HAS_KERNEL
