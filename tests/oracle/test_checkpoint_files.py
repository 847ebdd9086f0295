"""Checkpoints that the real libraries wrote decode, through the command, as those libraries do."""

import importlib.util
import json
import subprocess
import sys
import types
from pathlib import Path

import compressed_tensors.quantization as ctq
import mlx.core as mx
import mlx.nn
import pytest
import safetensors.torch
import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from mlx.utils import tree_flatten
from transformers.integrations import finegrained_fp8, mxfp4

COMMAND = Path(__file__).resolve().parents[2] / "build" / "qloom"
OUTPUTS, INPUTS, GROUP = 64, 256, 32


def save(folder, tensors, **config):
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config))


def assert_decodes(folder, expected):
    out = folder / "decoded"
    done = subprocess.run(
        [COMMAND, "dequantize", folder, "-o", out], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and "interpreter" not in done.stderr, done.stderr
    decoded = safetensors.torch.load_file(out / "model.safetensors")
    torch.testing.assert_close(decoded, expected, rtol=0, atol=0)
    return out


def without_its_models(monkeypatch, name, *packages):
    """AutoGPTQ's and AutoAWQ's layers still import, but their packages need an old transformers."""
    for package in packages:
        root, *rest = package.split(".")
        shell = types.ModuleType(package)
        if root not in sys.modules:
            location = importlib.util.find_spec(root).submodule_search_locations[0]
        else:
            location = sys.modules[root].__path__[0]
        shell.__path__ = [str(Path(location, *rest))]
        monkeypatch.setitem(sys.modules, package, shell)
    return importlib.import_module(name)


def integer_layer(bits, groups):
    """A layer whose weights lie on its grid, with scales and zero points as [outputs, groups]."""
    scales = (torch.rand(OUTPUTS, INPUTS // GROUP) / 50 + 0.01).half()
    zeros = torch.randint(1, 2**bits, scales.shape)
    levels = torch.randint(2**bits, (OUTPUTS, INPUTS)) - zeros[:, groups]
    layer = torch.nn.Linear(INPUTS, OUTPUTS, bias=False)
    layer.weight.data = levels * scales[:, groups].float()
    return layer, scales.float(), zeros.float()


@pytest.mark.parametrize(
    "bits, act_order, model_type",
    [(2, False, "gpt2"), (3, True, "llama"), (4, False, "llama"), (8, True, "llama")],
)
def test_auto_gptq(tmp_path, monkeypatch, bits, act_order, model_type):
    name = "auto_gptq.nn_modules.qlinear.qlinear_cuda"
    module = without_its_models(monkeypatch, name, "auto_gptq", "auto_gptq.nn_modules")
    groups = (torch.randperm(INPUTS) if act_order else torch.arange(INPUTS)) // GROUP
    layer, scales, zeros = integer_layer(bits, groups)
    packed = module.QuantLinear(bits, GROUP, INPUTS, OUTPUTS, bias=False)
    packed.pack(layer, scales, zeros, groups.int())
    packed.half()
    settings = {"quant_method": "gptq", "bits": bits, "group_size": GROUP, "desc_act": act_order}
    tensors = packed.state_dict(prefix="h.0.c_fc.")
    save(tmp_path, tensors, model_type=model_type, quantization_config=settings)
    in_by_out = packed(torch.eye(INPUTS).half())
    assert_decodes(
        tmp_path, {"h.0.c_fc.weight": in_by_out if model_type == "gpt2" else in_by_out.T}
    )


def test_auto_awq(tmp_path, monkeypatch):
    # Its helpers import accelerate, for other purposes.
    monkeypatch.setitem(sys.modules, "accelerate", types.ModuleType("accelerate"))
    module = without_its_models(monkeypatch, "awq.modules.linear.gemm", "awq", "awq.modules.linear")
    layer, scales, zeros = integer_layer(4, torch.arange(INPUTS) // GROUP)
    packed = module.WQLinear_GEMM.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T)
    settings = {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}
    save(tmp_path, packed.state_dict(prefix="l."), quantization_config=settings)
    decoded = module.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales, 4, GROUP)
    assert_decodes(tmp_path, {"l.weight": decoded.T})


@pytest.mark.parametrize(
    "block, scales", [((128, 128), "float"), ((32, 128), "ue8m0"), (None, "float")]
)
def test_transformers_fp8(tmp_path, block, scales):
    settings = transformers.FineGrainedFP8Config(weight_block_size=block, scale_fmt=scales)
    owner = types.SimpleNamespace(quantization_config=settings)
    floats = {"l.weight": torch.randn(256, 384), "experts.up_proj": torch.randn(3, 128, 256)}
    if block is None:
        del floats["experts.up_proj"]
    tensors = finegrained_fp8.Fp8Quantize(owner).convert(floats)
    save(tmp_path, tensors, dtype="bfloat16", quantization_config=settings.to_dict())
    decode = finegrained_fp8.Fp8Dequantize(owner)._dequantize_one
    assert_decodes(
        tmp_path, {k: decode(tensors[k], tensors[f"{k}_scale_inv"], torch.bfloat16) for k in floats}
    )


def test_gpt_oss(tmp_path):
    blocks = torch.randint(256, (3, 40, 5, 16), dtype=torch.uint8)
    scales = torch.randint(115, 130, blocks.shape[:-1], dtype=torch.uint8)
    bias = torch.randn(3, 40).bfloat16()
    tensors = {"down_proj_blocks": blocks, "down_proj_scales": scales, "down_proj_bias": bias}
    save(tmp_path, tensors, quantization_config=transformers.Mxfp4Config().to_dict())
    decoded = mxfp4.convert_moe_packed_tensors(blocks, scales)
    assert_decodes(tmp_path, {"down_proj": decoded, "down_proj_bias": bias})


def calibrate(layer):
    """To the range of each block, as llm-compressor's simplest observer does."""
    args, grid = layer.quantization_scheme.weights, layer.weight_scale.shape
    down, across = grid if len(grid) == 2 else (1, 1)
    tiles = layer.weight.data.reshape(down, layer.out_features // down, across, -1)
    low, high = tiles.amin((1, 3)).reshape(grid), tiles.amax((1, 3)).reshape(grid)
    outer = None
    if hasattr(layer, "weight_global_scale"):
        outer = layer.weight_global_scale.data = generate_gparam(low.min(), high.max())
    scale, zero = calculate_qparams(low, high, args, global_scale=outer)
    layer.weight_scale.data.copy_(scale)
    if hasattr(layer, "weight_zero_point"):
        layer.weight_zero_point.data.copy_(zero)


THREE_BITS = {"num_bits": 3, "symmetric": False, "strategy": "group", "group_size": 32}


@pytest.mark.parametrize(
    "attention, mlp",
    [
        ("W4A16", "W8A16"),
        ("W4A16_ASYM", THREE_BITS),
        ("W8A8", "FP8"),
        ("FP8_DYNAMIC", "FP8_BLOCK"),
        ("NVFP4", "NVFP4A16"),
        ("MXFP4A16", "MXFP8A16"),
    ],
    ids=str,
)
def test_compressed_tensors(tmp_path, attention, mlp):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "vocab_size": 16}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.LlamaForCausalLM(config).bfloat16()
    names = list(model.state_dict())
    groups = {
        target: ctq.preset_name_to_scheme(scheme, [target])
        if isinstance(scheme, str)
        else ctq.QuantizationScheme(targets=[target], weights=scheme)
        for target, scheme in [("re:.*attn.*proj", attention), ("re:.*mlp.*proj", mlp)]
    }
    ctq.apply_quantization_config(model, ctq.QuantizationConfig(config_groups=groups))
    for name, layer in model.named_modules():
        if name.endswith("proj"):
            calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    save(tmp_path, model.state_dict(), **config.to_dict())
    compressor.update_config(tmp_path)
    compressor.decompress_model(model)
    expected = {name: model.state_dict()[name] for name in names}
    loaded = transformers.AutoModelForCausalLM.from_pretrained(assert_decodes(tmp_path, expected))
    torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "mode, bits, group",
    [("affine", 3, 32), ("affine", 4, 64), ("mxfp4", 4, 32), ("nvfp4", 4, 16), ("mxfp8", 8, 32)],
)
def test_mlx(tmp_path, mode, bits, group):
    """The config is as mlx-lm writes it, with one layer that has settings of its own."""
    usual = {"group_size": group, "bits": bits, "mode": mode}
    settings = {**usual, "layers.1": {"group_size": 128, "bits": 6}}
    model = mlx.nn.Sequential(mlx.nn.Embedding(20, INPUTS), mlx.nn.Linear(INPUTS, 24, bias=False))
    model.set_dtype(mx.bfloat16)
    mlx.nn.quantize(model, class_predicate=lambda path, _: path != "" and settings.get(path, usual))
    mx.save_safetensors(str(tmp_path / "model"), dict(tree_flatten(model.parameters())))
    config = {"quantization": settings, "quantization_config": settings}
    (tmp_path / "config.json").write_text(json.dumps(config))

    decoded = {
        f"layers.{i}.weight": mx.dequantize(
            m.weight, m.scales, m.biases, m.group_size, m.bits, m.mode
        )
        for i, m in enumerate(model.layers)
    }
    mx.save_safetensors(str(tmp_path / "expected"), decoded)
    assert_decodes(tmp_path, safetensors.torch.load_file(tmp_path / "expected.safetensors"))
