"""quantize_model, and python -m qloom.eval on a tiny GPT-2 with random weights."""

import copy
import json
import math
import sys

import pytest

import qloom

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
from qloom.eval import main  # noqa: E402
from qloom.torch import QuantizedEmbedding, QuantizedLinear, quantize_model  # noqa: E402

FOUR, EIGHT = "ggml.q4_0", "ggml.q8_0"
WORDS = [f"w{i}" for i in range(50)]
TOKENS = [(7 * i * i + i) % len(WORDS) for i in range(41)]


def swapped(model):
    kinds = QuantizedLinear | QuantizedEmbedding
    return [name for name, layer in model.named_modules() if isinstance(layer, kinds)]


def with_rounded_weights(model, scheme):
    twin = copy.deepcopy(model)
    twin.lm_head.weight.copy_(qloom.quantize(twin.lm_head.weight, EIGHT).dequantize())
    for layer in twin.modules():
        if isinstance(layer, transformers.Conv1D):
            layer.weight.copy_(qloom.quantize(layer.weight.T, scheme).dequantize().T)
    return twin


def test_gpt2_computes_with_its_rounded_weights(gpt2):
    tokens = torch.tensor([TOKENS[:20]])
    expected = with_rounded_weights(gpt2, FOUR)(tokens).logits
    assert quantize_model(gpt2, FOUR, activations="float") is gpt2
    assert len(swapped(gpt2)) == 10 and "transformer.wpe" not in swapped(gpt2)
    assert gpt2.lm_head.packed is gpt2.transformer.wte.packed
    torch.testing.assert_close(gpt2(tokens).logits, expected, rtol=0, atol=1e-4)
    assert gpt2.generate(tokens, min_new_tokens=3, max_new_tokens=3).shape == (1, 23)


def test_head_and_exclude_choose_the_layers(gpt2):
    quantize_model(gpt2, FOUR, head=FOUR, exclude=["*.attn.*", "*.h.0.*", "*.wte"])
    assert swapped(gpt2) == ["transformer.h.1.mlp.c_fc", "transformer.h.1.mlp.c_proj", "lm_head"]
    assert gpt2.lm_head.nbytes == 50 * 64 * 18 // 32


def test_an_excluded_head_keeps_its_embedding(gpt2):
    quantize_model(gpt2, FOUR, exclude="lm_head")
    assert len(swapped(gpt2)) == 8 and gpt2.lm_head.weight is gpt2.transformer.wte.weight


def test_the_planner_picks_what_fits_and_spares_routers():
    layers = {"gate": torch.nn.Linear(512, 8), "up": torch.nn.Linear(512, 8)}
    model = torch.nn.ModuleDict({"mlp": torch.nn.ModuleDict(layers), "odd": torch.nn.Linear(96, 8)})
    quantize_model(model, "ggml.q4_k")
    assert swapped(model) == ["mlp.up", "odd"]
    assert model.odd.nbytes == 8 * 96 * 4.5 / 8


@pytest.fixture
def plan(gpt2, tmp_path):
    """With the names of GPT-2's own checkpoint, which has masks and no prefix."""
    lines = [
        "# tensor role axis scheme",
        "h.0.attn.bias mask - keep",
        "wpe.weight positions 1 keep",
    ]
    lines += [f"wte.weight head 1 {FOUR}  # by choice"]
    for name, layer in gpt2.transformer.named_modules():
        if isinstance(layer, transformers.Conv1D):
            lines += [f"{name}.weight linear 0 {EIGHT if 'mlp' in name else 'keep'}"]
    (tmp_path / "plan").write_text("\ufeff" + " \r\n".join(lines), encoding="utf-8")
    return tmp_path / "plan"


def test_a_plan_is_followed(gpt2, plan):
    quantize_model(gpt2, plan=plan, exclude="*.h.1.*")
    mlp = ["transformer.h.0.mlp.c_fc", "transformer.h.0.mlp.c_proj"]
    assert swapped(gpt2) == ["transformer.wte", *mlp, "lm_head"]
    assert gpt2.lm_head.nbytes == 50 * 64 * 18 // 32
    assert gpt2.get_submodule(mlp[0]).nbytes == 256 * 64 * 34 // 32


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("wte.weight", "wte.wait", "plan:4: the model has no tensor 'wte.wait'"),
        ("wte.weight", "# ", "'transformer.wte.weight' has no line"),
        ("c_fc.weight linear 0", "c_fc.weight linear 1", "h.0.mlp.c_fc.weight"),
    ],
)
def test_a_plan_that_does_not_fit_is_refused(gpt2, plan, old, new, message):
    plan.write_bytes(plan.read_bytes().replace(old.encode(), new.encode()))
    with pytest.raises(ValueError, match=message):
        quantize_model(gpt2, plan=plan)
    with pytest.raises(ValueError, match="either a scheme"):
        quantize_model(gpt2, FOUR, plan=plan)
    assert not swapped(gpt2)


def test_transformers_4_gets_layers_but_no_quantizer(gpt2, monkeypatch):
    monkeypatch.setattr(sys.modules["transformers"], "__version__", "4.57.1")
    assert len(swapped(quantize_model(gpt2, FOUR))) == 10
    assert not hasattr(gpt2.config, "quantization_config")


def test_a_ruined_layer_is_refused():
    model = torch.nn.Sequential(torch.nn.Linear(64, 64)).requires_grad_(False)
    model[0].weight[:, 0] = 100
    with pytest.raises(ValueError, match=r"'0.weight': .* of its weights are lost"):
        quantize_model(model, "bits=4")


@pytest.mark.skipif(sys.platform != "linux", reason="NOT TESTED: it reads /proc")
def test_resident_memory_falls(run_python, tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=4, vocab_size=8192)
    model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(tmp_path)
    fall = run_python(f"""
import torch, transformers, qloom.torch, qloom.transformers
def resident(model):
    with torch.no_grad():
        model(torch.tensor([[1, 2]]))
    return int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0]) * 1024
model = transformers.LlamaForCausalLM.from_pretrained({str(tmp_path)!r})
print(resident(model) - resident(qloom.torch.quantize_model(model, "{FOUR}")))
""")
    assert int(fall) > 0.5 * model.get_memory_footprint()


def test_a_shared_layer_stays_shared():
    linear = torch.nn.Linear(64, 64)
    model = quantize_model(torch.nn.ModuleList([linear, linear]), FOUR)
    assert isinstance(model[0], QuantizedLinear) and model[0] is model[1]
    with pytest.raises(ValueError, match="left to swap"):
        quantize_model(model, FOUR)


def test_a_misfit_names_its_layer_and_swaps_nothing():
    model = torch.nn.Sequential(torch.nn.Linear(64, 40), torch.nn.Linear(40, 8))
    with pytest.raises(ValueError, match=r"tensor '1.weight'"):
        quantize_model(model, "bits=4,block=32,tail=refuse")
    assert not swapped(model)


@pytest.fixture
def evaluate(gpt2, tokenizer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    gpt2.save_pretrained("model")
    tokenizer.save_pretrained("model")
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
    assert [row["bits_per_weight"] for row in report["results"]] == [32, pytest.approx(4.626, 1e-3)]


def test_eval_takes_catalogs_and_braces_and_goes_on_after_a_misfit(evaluate, tmp_path):
    (tmp_path / "catalog").write_text(f"mine = {FOUR}\n")
    said = evaluate("-c", "catalog", "ggml.q{4,8}_0", "bits=4,block=48,tail=refuse")
    names = [line.split()[0] for line in said.out.splitlines()[1:]]
    assert names == ["scheme", "f32", "mine", FOUR, EIGHT]
    assert "leaving out bits=4,block=48,tail=refuse: tensor 'transformer.h.0" in said.err


def test_eval_takes_a_plan(evaluate, plan):
    row = json.loads(evaluate("--plan", "plan", "--json").out)["results"][1]
    assert (row["scheme"], row["bits_per_weight"]) == ("plan", pytest.approx(8.314, 1e-3))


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
