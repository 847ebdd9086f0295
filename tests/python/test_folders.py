"""The command and torch write one format, and each reads the other's folders."""

import json
import math
import subprocess
from pathlib import Path

import pytest

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
COMMAND = Path(__file__).resolve().parents[2] / "build" / "qloom"
if not COMMAND.exists():
    pytest.skip(f"NOT TESTED: {COMMAND} is not built", allow_module_level=True)
from safetensors.torch import load_file, save_file  # noqa: E402

import qloom.transformers  # noqa: E402, F401
from qloom.eval import main  # noqa: E402
from qloom.torch import QuantizedLinear, quantize_model  # noqa: E402

FOUR = "ggml.q4_0"
TOKENS = torch.tensor([[(7 * i * i + i) % 50 for i in range(20)]])
load = transformers.AutoModelForCausalLM.from_pretrained


def run(*words):
    subprocess.run([COMMAND, *words], check=True)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text").write_text(" ".join(f"w{token}" for token in TOKENS[0]))


def save_as_published(gpt2, folder):
    """GPT-2's own checkpoint has masks, and no prefix to its names."""
    gpt2.save_pretrained(folder)
    tensors = gpt2.transformer.state_dict() | {"h.0.attn.bias": torch.ones(1, 1, 32, 32).tril()}
    save_file(tensors, f"{folder}/model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("kind", "scheme", "more"),
    [
        ("gpt2", FOUR, {}),
        ("gpt2", "gptq", {}),
        ("llama", "ggml.q4_k", {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
        ("llama", "nvfp4", {}),
        ("llama", "q4_0", {}),  # a mix
        ("gemma", FOUR, {"head_dim": 64}),
        ("mixtral", FOUR, {"num_local_experts": 2}),
    ],
)
def test_eval_predicts_the_commands_folder(gpt2, tiny, tokenizer, capsys, kind, scheme, more):
    if kind == "gpt2":
        save_as_published(gpt2, "float")
    else:
        tiny(kind, **more).save_pretrained("float")
    tokenizer.save_pretrained("float")
    run("quantize", "float", "-s", scheme, "-o", "quantized")
    capsys.readouterr()
    assert main(["float", scheme, "--text=text", "--rounds=0", "--json"]) == 0
    in_float, predicted = (r["perplexity"] for r in json.loads(capsys.readouterr().out)["results"])

    model, report = load("quantized", dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["mismatched_keys"]
    assert isinstance(model.get_output_embeddings(), QuantizedLinear)
    with torch.no_grad():
        found = math.exp(
            torch.nn.functional.cross_entropy(model(TOKENS).logits[0, :-1], TOKENS[0, 1:])
        )
    assert found == pytest.approx(predicted, rel=3e-6) != in_float


@pytest.mark.parametrize("scheme", [FOUR, "gptq", "nvfp4"])
def test_both_write_the_same_tensors(gpt2, scheme):
    gpt2.save_pretrained("float")
    run("quantize", "float", "-s", scheme, "-o", "theirs")
    quantize_model(gpt2, scheme).save_pretrained("ours")
    ours, theirs = (load_file(f"{folder}/model.safetensors") for folder in ("ours", "theirs"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("shard", ["1GB", "5KB"])
def test_the_command_dequantizes_what_torch_saved(gpt2, shard):
    quantize_model(gpt2, FOUR, activations="float").save_pretrained("ours", max_shard_size=shard)
    run("dequantize", "ours", "-o", "float")
    model = load("float")
    assert type(model.lm_head) is torch.nn.Linear
    torch.testing.assert_close(model(TOKENS).logits, gpt2(TOKENS).logits, rtol=0, atol=1e-4)


def test_torch_follows_the_commands_plan(gpt2):
    save_as_published(gpt2, "float")
    run("plan", "float", "-s", FOUR, "--tensor", "*.mlp.*=ggml.q8_0", "-o", "plan")
    run("quantize", "float", "--plan", "plan", "-o", "quantized")
    quantize_model(gpt2, plan="plan")
    assert torch.equal(load("quantized")(TOKENS).logits, gpt2(TOKENS).logits)


def test_a_mix_gives_what_the_command_gives():
    """Four heads share their keys, for which this mix raises the values."""
    sizes = {"hidden_size": 256, "intermediate_size": 256, "vocab_size": 50, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=1)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained("float")
    run("quantize", "float", "-s", "q2_k", "-o", "theirs")
    quantize_model(model, "Q2_K").save_pretrained("ours")
    ours, theirs = (load_file(f"{folder}/model.safetensors") for folder in ("ours", "theirs"))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    values, keys = (ours[f"model.layers.0.self_attn.{part}_proj.weight.data"] for part in "vk")
    assert (values.numel(), keys.numel()) == (64 * 144, 64 * 84)
