"""ExecuTorch's C++ kernels, which it registers as the `out` variants of torch's operators."""

import importlib
import os
import sys

import torch
import torch.ao.quantization.fx._decomposed

# The library names thread-pool functions that only PyPI's torch exports. No quantized kernel
# calls them, so they can stay unbound.
_flags = sys.getdlopenflags()
sys.setdlopenflags(os.RTLD_LAZY)
importlib.import_module("executorch.extension.pybindings._portable_lib")
sys.setdlopenflags(_flags)
importlib.import_module("executorch.kernels.quantized")

_ops = torch.ops.quantized_decomposed
choose_per_tensor = _ops.choose_qparams.Tensor_out
choose_per_token = _ops.choose_qparams_per_token_asymmetric.out
quantize_per_tensor = _ops.quantize_per_tensor.out
quantize_per_channel = _ops.quantize_per_channel.out
quantize_per_token = _ops.quantize_per_token.out
dequantize_per_tensor = _ops.dequantize_per_tensor.out
dequantize_per_channel = _ops.dequantize_per_channel.out
dequantize_per_token = _ops.dequantize_per_token.out


def chosen(*shape):
    """Where the two choose_ kernels write."""
    return {
        "scale_out": torch.empty(shape, dtype=torch.float64),
        "zero_point_out": torch.empty(shape, dtype=torch.int64),
    }
