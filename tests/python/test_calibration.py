"""python -m qloom.calibration"""

import pytest

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
import tokenizers  # noqa: E402
from safetensors.torch import load_file  # noqa: E402

from qloom import calibration  # noqa: E402

TOKENS = torch.randint(50, (64, 32), generator=torch.Generator().manual_seed(0))
LAYER = "transformer.h.0.mlp.c_proj"


@pytest.fixture
def run(gpt2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gpt2.save_pretrained("model")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{i}": i for i in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("model")
    (tmp_path / "text").write_text(" ".join(f"w{i}" for i in TOKENS.flatten().tolist()))
    return lambda *more: calibration.main(["model", "--text", "text", "-t1", *more])


def test_the_statistics_are_those_of_the_model(run, gpt2):
    assert run("-o", "out") == 0
    found, layer, seen = load_file("out"), gpt2.get_submodule(LAYER), []
    with layer.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0].flatten(0, 1))):
        before = gpt2(TOKENS).logits.log_softmax(-1)
    products = seen[0].T @ seen[0]
    lower = products[tuple(torch.tril_indices(256, 256))]
    torch.testing.assert_close(found[f"{LAYER}.weight.in_products"], lower, rtol=1e-3, atol=1e-2)
    torch.testing.assert_close(found[f"{LAYER}.weight.in_sum2"][0], products.diagonal())
    assert found[f"{LAYER}.weight.counts"] == TOKENS.numel()

    size = 0.02
    for module, name in [
        (layer, f"{LAYER}.weight.sensitivity"),
        (gpt2.lm_head, "transformer.wte.weight.sensitivity"),
        (gpt2.transformer.wte, "transformer.wte.weight.lookup_sensitivity"),
    ]:
        with module.register_forward_hook(lambda _, __, y: y + size * torch.randn_like(y)):
            after = gpt2(TOKENS).logits.log_softmax(-1)
        divergence = (before.exp() * (before - after)).sum(-1).mean().item()
        assert found[name].item() * size**2 == pytest.approx(divergence, rel=0.2), name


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
