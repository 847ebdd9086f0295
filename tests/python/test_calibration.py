"""python -m qloom.calibration"""

import pytest

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
from safetensors.torch import load_file  # noqa: E402

from qloom import calibration  # noqa: E402

TOKENS = torch.randint(50, (64, 32), generator=torch.Generator().manual_seed(0))
LAYER = "transformer.h.0.mlp.c_proj"


@pytest.fixture
def run(gpt2, tokenizer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpt2.save_pretrained("model")
    tokenizer.save_pretrained("model")
    (tmp_path / "text").write_text(" ".join(f"w{i}" for i in TOKENS.flatten().tolist()))
    return lambda *more: calibration.main(["model", "--text", "text", "-t1", *more])


def divergence(before, after):
    before, after = before.log_softmax(-1), after.log_softmax(-1)
    return (before.exp() * (before - after)).sum(-1).mean().item()


def test_the_statistics_are_those_of_the_model(run, gpt2):
    assert run("-o", "out") == 0
    found, layer, seen = load_file("out"), gpt2.get_submodule(LAYER), []
    with layer.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].flatten(0, 1))):
        before = gpt2(TOKENS).logits
    products = seen[0].T @ seen[0]
    lower = products[tuple(torch.tril_indices(256, 256))]
    torch.testing.assert_close(found[f"{LAYER}.weight.in_products"][0], lower, rtol=1e-3, atol=1e-2)
    torch.testing.assert_close(found[f"{LAYER}.weight.in_sum2"][0], products.diagonal())
    assert found[f"{LAYER}.weight.counts"] == TOKENS.numel()

    size = 0.02
    for module, name in [
        (layer, f"{LAYER}.weight.sensitivity"),
        (gpt2.lm_head, "transformer.wte.weight.sensitivity"),
        (gpt2.transformer.wte, "transformer.wte.weight.lookup_sensitivity"),
    ]:
        with module.register_forward_hook(lambda _, __, y: y + size * torch.randn_like(y)):
            expected = divergence(before, gpt2(TOKENS).logits)
        assert found[name].item() * size**2 == pytest.approx(expected, rel=0.2), name


@pytest.mark.parametrize(
    ("kind", "name", "covariances", "index"),
    [
        ("mixtral", "block_sparse_moe.experts.1.w3.weight", 1, (1, slice(256, None))),
        ("gpt_oss", "mlp.experts.gate_up_proj", 1, ...),
        ("gpt_oss", "mlp.experts.down_proj", 4, ...),
        ("llama4_text", "feed_forward.experts.gate_up_proj", 1, ...),
    ],
)
def test_experts_predict_what_noise_in_them_does(run, tiny, kind, name, covariances, index):
    sizes = {"head_dim": 64, "intermediate_size_mlp": 256, "initializer_range": 0.05}
    model = tiny(kind, num_local_experts=4, num_experts_per_tok=2, **sizes).requires_grad_(False)
    model.save_pretrained("model")
    assert run("-o", "out", "--context=32") == 0
    found = {key.removeprefix(f"model.layers.0.{name}."): t for key, t in load_file("out").items()}
    ends = torch.arange(1, found["in_sum2"].shape[1] + 1).cumsum(0) - 1
    squares = found["in_sum2"].view(covariances, -1, len(ends)).sum(1)
    torch.testing.assert_close(found["in_products"][:, ends], squares, rtol=1e-3, atol=1e-3)

    size, before = 0.002, model(TOKENS).logits
    ending = "down_proj" if "down" in name else "gate_up_proj"
    (weights,) = (t[index] for key, t in model.named_parameters() if key.endswith(f".{ending}"))
    weights += size * torch.randn_like(weights)
    variance = size**2 * found["in_sum2"].sum() / found["counts"].sum()
    expected = divergence(before.double(), model(TOKENS).logits.double())
    assert (found["sensitivity"] * variance).item() == pytest.approx(expected, rel=0.35)


def test_less_memory_gives_the_same_file(run, tmp_path, monkeypatch, capsys):
    short = ("--tokens", "64", "--probe", "0")
    assert run("-o", "once", *short) == 0
    record = calibration.record
    monkeypatch.setattr(calibration, "record", lambda *given: record(*given[:4], 1, given[5]))
    assert run("-o", "often", *short) == 0
    assert "windows for 1 tensors" in capsys.readouterr().err
    assert (tmp_path / "once").read_bytes() == (tmp_path / "often").read_bytes()


@pytest.mark.parametrize("output", ["text", "model/model.safetensors"])
def test_no_input_is_overwritten(run, output, capsys):
    assert run("-o", output) == 1
    assert "write elsewhere" in capsys.readouterr().err
