"""A layer's quantized weights, held once in a torch tensor, and the operators that read them."""

from __future__ import annotations

import functools
import json
import os
from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling

from . import _core
from ._arrays import BYTE, DTYPES, FLOAT32, Array, DType, converter_to, dense
from ._kernels import INTERPRETER
from ._layout import find_layout
from ._matmul import _choose_kernel, as_row_indexes, gather_rows, matmul
from ._params import as_parameters
from ._quantized import Quantized
from ._scheme import Scheme
from ._stored import from_bytes
from ._weights import Repacked, Weights, find_product_kernel, repack

_core.adopt_openmp(os.fsencode(torch._C.__file__))

# The library's index of each.
FLOAT_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}


class Form:
    """How bytes hold an [N, K] matrix: repacked for `isa`, or if that is None, as stored.

    It has a text, since that is what an exported graph can carry.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        scheme, self.n, self.k, self.is_k_by_n, dtype, self.isa = json.loads(text)
        self.scheme = Scheme(scheme)
        self.dtype: DType = DTYPES[dtype]
        self.shape = (self.k, self.n) if self.is_k_by_n else (self.n, self.k)

    def view(self, packed: torch.Tensor) -> Quantized[Array] | Repacked:
        data = packed.numpy()
        if self.isa is None:
            return from_bytes(self.scheme, self.shape, data, dtype=self.dtype)
        held = Weights(self.scheme, self.n, self.k, data, [], self.is_k_by_n, True, self.isa)
        return Repacked(held)

    def stored(self, packed: torch.Tensor) -> Quantized[Array]:
        held = self.view(packed)
        if isinstance(held, Quantized):
            return held
        layout, w = find_layout(self.scheme, self.dtype, self.shape, 0), held._weights
        codes, data = layout.codes.allocate(), layout.data.allocate()
        inline = {name: field.allocate() for name, field in layout.inline.items()}
        beside = {name: field.allocate() for name, field in layout.beside.items()}
        kernel = find_product_kernel(w)
        _core.unpack_repacked(kernel.handle, w.operand, codes, as_parameters(inline | beside))
        layout.run("pack", codes, data, as_parameters(inline), torch.get_num_threads())
        return Quantized(layout, data, beside, converter_to(data))

    def decode(self, packed: torch.Tensor, rows: torch.Tensor | None, dtype: Any) -> torch.Tensor:
        """Some rows of the matrix, or all."""
        held = self.view(packed)
        if isinstance(held, Repacked):
            w = held._weights
            indexes = as_row_indexes(np.arange(self.n) if rows is None else rows, self.n)
            values: Array = np.empty((indexes.size, self.k), FLOAT32)
            kernel = find_product_kernel(w)
            _core.gather_repacked_rows(kernel.handle, w.operand, indexes.ravel(), values)
            values = values.reshape(*indexes.shape, self.k)
        elif rows is None:
            values = dense(held.dequantize().T) if self.is_k_by_n else held.dequantize()
        else:
            values = gather_rows(held, rows)
        return torch.from_numpy(values).to(dtype)


find_form = functools.cache(Form)


class Product:
    """`qloom.matmul` with all settled beforehand, since in generation a call takes microseconds."""

    def __init__(self, form: str, activations: str) -> None:
        self.form, self.activations = find_form(form), activations
        self.n, self.k = self.form.n, self.form.k
        self.kernel = None
        if self.form.isa is not None:
            nothing = self.form.view(torch.empty(0, dtype=torch.uint8, device="cpu"))
            self.kernel = _choose_kernel(nothing, activations, False)[1]

    def run(self, x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        n, k, shape = self.n, self.k, [*x.shape]
        if not shape or shape[-1] != k:
            raise ValueError(f"the layer takes {k} features, not an input of shape {tuple(shape)}")
        float_type = FLOAT_TYPES.get(x.dtype)
        if self.kernel is None or float_type is None or not x.is_cpu or not k:
            return self._by_arrays(x, packed, bias)
        bias_address = 0
        if bias is not None:
            if bias.shape != (n,) or not bias.is_cpu:
                return self._by_arrays(x, packed, bias)
            bias = bias.float().contiguous()
            bias_address = bias.data_ptr()
        x, shape[-1] = x.contiguous(), n
        out = x.new_empty(*shape)
        _core.linear(
            self.kernel.handle,
            (n, k, packed.data_ptr(), packed.nbytes),
            (x.numel() // k, x.data_ptr(), float_type),
            bias_address,
            out.data_ptr(),
            torch.get_num_threads(),
        )
        return out

    def _by_arrays(
        self, x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """For what is rare, and for naming what is wrong."""
        w, transposed = self.form.view(packed), self.form.is_k_by_n
        threads = torch.get_num_threads()
        y = matmul(x, w, self.activations, bias=bias, transposed=transposed, threads=threads)
        return y.to(x.dtype)


find_product = functools.cache(Product)


def _repack_reversibly(stored: Quantized[Any], is_k_by_n: bool) -> Weights | None:
    """None if the stored bytes could not be had back."""
    weights = stored._as_weights(is_k_by_n)
    if find_product_kernel(weights).isa == INTERPRETER:
        return None
    weights = repack(weights)
    kernel = find_product_kernel(weights)
    return weights if _core.unpack_repacked(kernel.handle, weights.operand, None, []) else None


def _joined(stored: Quantized[Any]) -> Array:
    return np.frombuffer(bytearray(stored.to_bytes()), BYTE)


class Matrix:
    """The weights of one layer, or of tied ones. Copies and pickles carry the stored bytes."""

    def __init__(self, stored: Quantized[Any], is_k_by_n: bool, is_multiplied: bool) -> None:
        self.is_multiplied = is_multiplied
        repacked = _repack_reversibly(stored, is_k_by_n) if is_multiplied else None
        self.packed = torch.from_numpy(repacked.data if repacked else _joined(stored))
        n, k = stored.shape[::-1] if is_k_by_n else stored.shape
        layout = n, k, is_k_by_n, DTYPES.index(stored.dtype), repacked and repacked.isa
        self.form = find_form(json.dumps([stored.scheme.text, *layout]))
        self.nbytes = stored.nbytes

    def stored(self) -> Quantized[Array]:
        return self.form.stored(self.packed)

    def overwrite(self, stored: Any) -> None:
        """In place, so that tied layers and compiled graphs follow."""
        form = self.form
        new = from_bytes(form.scheme, form.shape, stored, dtype=form.dtype)
        weights = new._as_weights(form.is_k_by_n)._replace(isa=form.isa)
        self.packed.numpy()[:] = repack(weights).data if form.isa else _joined(new)

    def __reduce__(self) -> tuple[Any, ...]:
        form = self.form
        layout = form.scheme, form.shape, form.dtype, form.is_k_by_n
        return _rebuild, (self.stored().to_bytes(), *layout, self.is_multiplied)


def _rebuild(data: bytes, scheme: Scheme, shape: Any, dtype: DType, *use: bool) -> Matrix:
    return Matrix(from_bytes(scheme, shape, data, dtype=dtype), *use)


# ---- Operators, for torch.compile, torch.export and autograd ----


def _check_bytes(packed: torch.Tensor) -> torch.Tensor:
    if packed.dtype is not torch.uint8 or not packed.is_contiguous():
        raise ValueError("the packed weights must be contiguous uint8")
    return packed


@torch.library.custom_op("qloom::linear", mutates_args=(), device_types="cpu")
def linear(
    x: torch.Tensor, packed: torch.Tensor, bias: torch.Tensor | None, form: str, activations: str
) -> torch.Tensor:
    return find_product(form, activations).run(x, _check_bytes(packed), bias)


@torch.library.custom_op("qloom::dequantize", mutates_args=(), device_types="cpu")
def dequantize(
    packed: torch.Tensor, rows: torch.Tensor | None, form: str, dtype: torch.dtype
) -> torch.Tensor:
    return find_form(form).decode(_check_bytes(packed), rows, dtype)


@linear.register_fake
def _(x: torch.Tensor, packed: Any, bias: Any, form: str, activations: str) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], find_form(form).n))


@dequantize.register_fake
def _(packed: torch.Tensor, rows: Any, form: str, dtype: torch.dtype) -> torch.Tensor:
    held = find_form(form)
    return packed.new_empty(
        (held.n, held.k) if rows is None else (*rows.shape, held.k), dtype=dtype
    )


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.save_for_backward(inputs[1])
    ctx.form = inputs[3]


def _backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """That of a linear layer with the dequantized weights."""
    weight = dequantize(ctx.saved_tensors[0], None, ctx.form, grad.dtype)
    to_bias = grad.reshape(-1, grad.shape[-1]).sum(0) if ctx.needs_input_grad[2] else None
    return grad @ weight, None, to_bias, None, None


linear.register_autograd(_backward, setup_context=_remember)


_count_modes, _jit_trace = torch._C._len_torch_dispatch_stack, torch._C._get_tracing_state


def needs_operator(x: torch.Tensor) -> bool:
    """Whether torch is recording the call. If not, its dispatcher would only cost time."""
    return bool(
        is_dynamo_compiling()
        or type(x) is not torch.Tensor
        or x.requires_grad
        or _count_modes()
        or _jit_trace()
    )
