"""Model folders, through save_pretrained and from_pretrained."""

import json

import pytest

torch = pytest.importorskip("torch", reason="NOT TESTED: torch is not installed")
transformers = pytest.importorskip("transformers", reason="NOT TESTED: no transformers")
from safetensors import safe_open  # noqa: E402
from safetensors.torch import load_file, save_file  # noqa: E402

from qloom.torch import QuantizedEmbedding, QuantizedLinear, quantize_model  # noqa: E402

FOUR = "ggml.q4_0"
TOKENS = torch.tensor([[(7 * i * i + i) % 50 for i in range(20)]])
load = transformers.AutoModelForCausalLM.from_pretrained


def table_of(folder):
    with safe_open(folder / "model.safetensors", "pt") as file:
        return json.loads(file.metadata()["qloom.tensors"])


def assert_same(model, twin):
    assert [type(layer) for layer in twin.modules()] == [type(layer) for layer in model.modules()]
    assert torch.equal(twin(TOKENS).logits, model(TOKENS).logits)


@pytest.mark.parametrize(
    ("kind", "scheme", "more"),
    [
        ("llama", FOUR, {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
        ("llama", "gptq", {"attention_bias": True}),
        ("llama", "nvfp4", {}),
        ("gemma", FOUR, {"head_dim": 64}),  # its embedding is a subclass
        ("bert", FOUR, {"is_decoder": True}),  # its head has a tied bias
        ("mixtral", FOUR, {"num_local_experts": 2}),  # transformers renames its tensors
    ],
)
def test_a_saved_model_loads_as_it_was(tiny, kind, scheme, more, tmp_path):
    model = quantize_model(tiny(kind, **more), scheme)
    model.save_pretrained(tmp_path / "once")
    twin, report = load(tmp_path / "once", output_loading_info=True)
    assert not any(report.values())
    assert_same(model, twin)
    twin.tie_weights()
    twin.save_pretrained(tmp_path / "twice", max_shard_size="20KB")
    assert_same(model, load(tmp_path / "twice"))


@pytest.fixture
def folder(gpt2, tmp_path):
    quantize_model(gpt2, FOUR, activations="float").save_pretrained(tmp_path)
    return tmp_path


def test_a_tied_head_is_saved_and_held_once(gpt2, folder):
    table, twin = table_of(folder), load(folder)
    assert_same(gpt2, twin)
    assert "lm_head.weight" not in table and twin.lm_head.packed is twin.transformer.wte.packed
    entry = table["transformer.h.0.mlp.c_fc.weight"]
    assert (entry["shape"], entry["transposed"]) == ([256, 64], True)


def test_the_base_model_loads_and_saves_alone(gpt2, folder):
    assert isinstance(transformers.AutoModel.from_pretrained(folder).wte, QuantizedEmbedding)
    gpt2.transformer.save_pretrained(folder / "base")
    assert_same(gpt2, load(folder / "base"))


def test_loading_builds_no_float_layer(folder):
    class Sizes(torch.utils._python_dispatch.TorchDispatchMode):
        largest = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.is_cpu and result.is_floating_point():
                self.largest = max(self.largest, result.numel())
            return result

    with Sizes() as sizes:
        assert isinstance(load(folder).lm_head, QuantizedLinear)
    assert 0 < sizes.largest <= 32 * 64  # the positions


def test_loading_fails_without_qloom(folder, run_python):
    said = run_python(f"""
import transformers
try:
    transformers.GPT2LMHeadModel.from_pretrained({str(folder)!r})
except RuntimeError as error:
    print(error)
""")
    assert "mismatched" in said


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _, metadata: metadata.pop("qloom.tensors"), "no qloom.tensors"),
        (lambda _, metadata: metadata.update({"qloom.version": "9"}), "version 9"),
        (lambda tensors, _: tensors.pop("transformer.wte.weight.data"), "lacks.*wte.weight.data"),
    ],
)
def test_a_damaged_folder_is_refused(folder, damage, message):
    path = folder / "model.safetensors"
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    damage(tensors, metadata)
    save_file(tensors, path, metadata)
    with pytest.raises(ValueError, match=message):
        load(folder)


def test_a_model_of_other_sizes_is_refused(folder):
    with pytest.raises(ValueError, match=r"wte.weight is \[60, 64\]"):
        load(folder, vocab_size=60)


def test_a_language_model_compiles_and_exports(tiny):
    model = quantize_model(tiny("llama", tie_word_embeddings=True, use_cache=False), FOUR)
    with torch.no_grad():
        compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
        for twin in compiled, torch.export.export(model, (TOKENS,)).module():
            torch.testing.assert_close(twin(TOKENS).logits, model(TOKENS).logits)
