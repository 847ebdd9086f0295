"""Generated quantization kernels for NumPy arrays and CPU torch tensors.

>>> q = qloom.quantize(weights, "bits=4,block=32")
>>> q.data, q.scale, q.dequantize()
"""

from . import _core, observers
from ._findings import Finding, record_findings
from ._kernels import InterpreterWarning, isas, limit_isa
from ._matmul import MatmulKernel, gather_rows, matmul, matmul_kernel, mix_rows
from ._ops import (
    Gradients,
    calibrate,
    fake_quant,
    fake_quant_grad,
    pack,
    quantize,
    unpack,
)
from ._quantized import Quantized
from ._scheme import Levels, Scheme, load_catalog, presets
from ._stored import from_bytes
from ._weights import Repacked

__version__ = _core.VERSION

__all__ = [
    "Finding",
    "Gradients",
    "InterpreterWarning",
    "Levels",
    "MatmulKernel",
    "Quantized",
    "Repacked",
    "Scheme",
    "calibrate",
    "fake_quant",
    "fake_quant_grad",
    "from_bytes",
    "gather_rows",
    "isas",
    "limit_isa",
    "load_catalog",
    "matmul",
    "matmul_kernel",
    "mix_rows",
    "observers",
    "pack",
    "presets",
    "quantize",
    "record_findings",
    "unpack",
]
