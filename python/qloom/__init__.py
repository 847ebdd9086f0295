"""Generated quantization kernels for NumPy arrays and CPU torch tensors.

>>> q = qloom.quantize(weights, "bits=4,block=32")
>>> q.data, q.scale, q.dequantize()
"""

from . import _core, observers
from ._kernels import InterpreterWarning, isas, limit_isa
from ._ops import (
    Gradients,
    calibrate,
    fake_quant,
    fake_quant_grad,
    from_bytes,
    pack,
    quantize,
    unpack,
)
from ._quantized import Quantized
from ._scheme import Levels, Scheme, load_catalog, presets

__version__ = _core.VERSION

__all__ = [
    "Gradients",
    "InterpreterWarning",
    "Levels",
    "Quantized",
    "Scheme",
    "calibrate",
    "fake_quant",
    "fake_quant_grad",
    "from_bytes",
    "isas",
    "limit_isa",
    "load_catalog",
    "observers",
    "pack",
    "presets",
    "quantize",
    "unpack",
]
