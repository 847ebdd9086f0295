"""quantize_model, and python -m qloom.eval on a tiny GPT-2 with random weights."""

import copy
import json
import math
import pickle

import pytest

import qloom

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
import tokenizers  # noqa: E402

from qloom.eval import main  # noqa: E402
from qloom.torch import QuantizedLinear, quantize_model  # noqa: E402

FOUR, EIGHT = "ggml.q4_0", "ggml.q8_0"
WORDS = [f"w{i}" for i in range(50)]
TOKENS = [(7 * i * i + i) % len(WORDS) for i in range(41)]


@pytest.fixture
def gpt2():
    torch.manual_seed(0)
    sizes = {"n_positions": 32, "n_embd": 64, "n_layer": 2, "n_head": 2, "vocab_size": len(WORDS)}
    config = transformers.GPT2Config(**sizes, initializer_range=0.1, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel(config).eval().requires_grad_(False)
    for name, tensor in model.named_parameters():
        if name.endswith("bias"):
            tensor.normal_(std=0.1)
    return model


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(512, 256).requires_grad_(False)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def swapped(model):
    return [name for name, layer in model.named_modules() if isinstance(layer, QuantizedLinear)]


def with_rounded_weights(model, scheme):
    twin = copy.deepcopy(model)
    for layer in twin.modules():
        if isinstance(layer, transformers.Conv1D):
            layer.weight.copy_(qloom.quantize(layer.weight.T, scheme).dequantize().T)
    return twin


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


def test_gpt2_computes_with_its_rounded_weights(gpt2):
    tokens = torch.tensor([TOKENS[:20]])
    expected = with_rounded_weights(gpt2, FOUR)(tokens).logits
    assert quantize_model(gpt2, FOUR, activations="float") is gpt2
    assert len(swapped(gpt2)) == 8
    torch.testing.assert_close(gpt2(tokens).logits, expected, rtol=0, atol=1e-4)
    assert gpt2.generate(tokens, min_new_tokens=3, max_new_tokens=3).shape == (1, 23)


def test_head_and_exclude_choose_the_layers(gpt2):
    quantize_model(gpt2, FOUR, head=EIGHT, exclude=["*.attn.*", "*.h.0.*"])
    assert swapped(gpt2) == ["transformer.h.1.mlp.c_fc", "transformer.h.1.mlp.c_proj", "lm_head"]
    assert gpt2.lm_head.nbytes == 50 * 64 * 34 // 32


def test_a_shared_layer_stays_shared(linear):
    model = quantize_model(torch.nn.ModuleList([linear, linear]), FOUR)
    assert isinstance(model[0], QuantizedLinear) and model[0] is model[1]
    with pytest.raises(ValueError, match="left to swap"):
        quantize_model(model, FOUR)


def test_a_misfit_names_its_layer_and_swaps_nothing():
    model = torch.nn.Sequential(torch.nn.Linear(64, 40), torch.nn.Linear(40, 8))
    with pytest.raises(ValueError, match="layer '1'"):
        quantize_model(model, f"{FOUR},tail=refuse")
    assert not swapped(model)


@pytest.fixture
def evaluate(gpt2, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    gpt2.save_pretrained("model")
    words = tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, WORDS[0])
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("model")
    (tmp_path / "text").write_text(" ".join(WORDS[token] for token in TOKENS))

    def run(*words, status=0):
        sizes = ["--context=20", "--prompt=8", "--generate=2", "--rounds=1"]
        capsys.readouterr()
        assert main(["model", "--text", "text", *sizes, *words]) == status
        return capsys.readouterr()

    return run


def test_eval_agrees_with_torchs_own_losses(gpt2, evaluate):
    report = json.loads(evaluate(FOUR, "--activations=float", "--json").out)
    assert report["predicted"] == 38  # two windows, and a lone token that predicts nothing
    windows = torch.tensor(TOKENS[:40]).view(2, 20)
    outputs = [m(windows, labels=windows) for m in (gpt2, with_rounded_weights(gpt2, FOUR))]
    odds = [torch.distributions.Categorical(logits=output.logits[:, :-1]) for output in outputs]
    for row, output, found in zip(report["results"], outputs, odds, strict=True):
        divergence = float(torch.distributions.kl_divergence(odds[0], found).mean())
        assert row["perplexity"] == pytest.approx(math.exp(output.loss), rel=1e-4)
        assert row["kl_divergence"] == pytest.approx(divergence, rel=1e-2)
        for phase in "prompt", "generation":
            share = row[f"{phase}_linear_seconds_per_token"] * row[f"{phase}_tokens_per_second"]
            assert 0 < share < 1
    assert [row["bits_per_weight"] for row in report["results"]] == [32, 4.5]


def test_eval_takes_catalogs_and_braces_and_goes_on_after_a_misfit(evaluate, tmp_path):
    (tmp_path / "catalog").write_text(f"mine = {FOUR}\n")
    said = evaluate("-c", "catalog", "ggml.q{4,8}_0", "bits=4,block=48,tail=refuse")
    names = [line.split()[0] for line in said.out.splitlines()[1:]]
    assert names == ["scheme", "f32", "mine", FOUR, EIGHT]
    assert "leaving out bits=4,block=48,tail=refuse: layer 'transformer.h.0" in said.err


def test_eval_names_mistakes(evaluate, tmp_path):
    assert "bits" in evaluate("bits=99", status=1).err
    assert "32 positions" in evaluate(FOUR, "--generate=30", status=1).err
    assert "No such file" in evaluate(FOUR, "--text=none", status=1).err
    (tmp_path / "model" / "model.safetensors").unlink()
    assert "cannot load a model from model" in evaluate(FOUR, status=1).err
    (tmp_path / "text").write_bytes(b"\xff")
    assert "not UTF-8" in evaluate(FOUR, status=1).err
    (tmp_path / "text").write_text("")
    assert "at least 2" in evaluate(FOUR, status=1).err
