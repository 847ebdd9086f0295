"""Shorter ways through transformers' norms and attention, which outweigh the quantized layers.

Each differs from the stock code only in its rounding, and leaves to it whatever is
unusual, recorded by torch, or outside a quantized model.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from . import _core
from ._layers import QuantizedLinear
from ._matrix import FLOAT_TYPES, needs_operator

_SERIAL = 32768  # elements; above this torch takes more threads
_SHORTEST_PROMPT = 16  # that fills half of the kernel's lanes
_HAS_KERNEL = "avx512" in _core.ISAS
_HAS_AMX = getattr(torch.cpu, "_is_amx_tile_supported", lambda: False)()  # torch's is then faster
_HARMLESS_OPTIONS = frozenset(("scaling", "position_ids", "cache_position", "use_cache"))
_SWITCHES = "dropout", "output_attentions", "output_hidden_states", "output_router_logits"


def _is_inference(x: torch.Tensor) -> bool:
    return not (needs_operator(x) or torch.is_grad_enabled())


def _normalize(norm: Any, hidden_states: torch.Tensor) -> torch.Tensor:
    x = hidden_states
    if _is_inference(x):
        weight, dtype, count = norm._parameters.get("weight"), x.dtype, x.numel()
        is_bf16 = dtype is torch.bfloat16
        if (
            count <= _SERIAL
            and (is_bf16 or dtype is torch.float32)
            and type(weight) is torch.nn.Parameter
            and weight.dtype is dtype
            and x.is_cpu
            and weight.is_cpu
            and x.is_contiguous()
            and weight.is_contiguous()
            and weight.ndim == 1
            and weight.shape == x.shape[-1:]
        ):
            out, k, epsilon = torch.empty_like(x), weight.numel(), norm.variance_epsilon
            _core.rms_norm(
                x.data_ptr(), weight.data_ptr(), out.data_ptr(), count, k, epsilon, is_bf16
            )
            return out
    return type(norm).forward(norm, x)


def _attend_once(q: Any, k: Any, v: Any, scale: float | None) -> torch.Tensor:
    """Heads that share keys go as rows of one query, which reads the cache once for them all."""
    batch, heads, _, width = q.shape
    rows = q.reshape(batch, k.shape[1], -1, width)
    return scaled_dot_product_attention(rows, k, v, scale=scale).reshape(batch, 1, heads, -1)


def _suits_kernel(q: Any, k: Any, v: Any) -> bool:
    batch, heads, length, width = q.shape
    return bool(
        _HAS_KERNEL
        and length >= _SHORTEST_PROMPT
        and width in range(8, 129, 8)
        and k.shape == v.shape == (batch, k.shape[1], length, width)
        and heads % k.shape[1] == 0
        and q.dtype is k.dtype is v.dtype
        and q.dtype in FLOAT_TYPES
        and all(tensor.is_cpu for tensor in (q, k, v))
        and not (_HAS_AMX and q.dtype is torch.bfloat16)
    )


def _attend_causally(q: Any, k: Any, v: Any, scale: float | None) -> torch.Tensor:
    """torch takes keys 512 at a time, and so computes most of the scores that it then masks."""
    tensors = [tensor.contiguous().float() for tensor in (q.transpose(1, 2), k, v)]
    out = torch.empty_like(tensors[0])
    q_at, k_at, v_at = (tensor.data_ptr() for tensor in tensors)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    threads = torch.get_num_threads()
    _core.attend(q_at, k_at, v_at, out.data_ptr(), out.shape, k.shape[1], scale, threads)
    return out.to(q.dtype)


def _is_plain(options: dict[str, Any]) -> bool:
    """Whether they ask for nothing but a scale."""
    for name in options.keys() - _HARMLESS_OPTIONS:
        if options[name] is not None and (name not in _SWITCHES or options[name]):
            return False
    return True


def _attend(
    module: Any, query: Any, key: Any, value: Any, attention_mask: Any, *rest: Any, **options: Any
) -> Any:
    is_ours = _is_inference(query) and getattr(module, "_qloom_attends", False)
    if is_ours and attention_mask is None and not rest and _is_plain(options):
        scale = options.get("scaling")
        if query.shape[2] == 1 and query.shape[0] == key.shape[0] > 0:
            return _attend_once(query, key, value, scale), None
        if getattr(module, "is_causal", False) and _suits_kernel(query, key, value):
            return _attend_causally(query, key, value, scale), None
    return _stock_attention(module, query, key, value, attention_mask, *rest, **options)


# Under its own name, since models choose the form of their masks by that.
_stock_attention = AttentionInterface()["sdpa"]
AttentionInterface.register("sdpa", _attend)


def _is_llama_norm(module: Any) -> bool:
    """Many models have a copy under another name. A decorator's code would match any function."""
    its, llamas = (getattr(k.forward, "__code__", None) for k in (type(module), LlamaRMSNorm))
    if not its or not llamas or "rsqrt" not in its.co_names:
        return False
    return all(getattr(its, p) == getattr(llamas, p) for p in ("co_code", "co_names", "co_consts"))


def take_shortcuts(model: torch.nn.Module) -> None:
    for module in model.modules():
        if _is_llama_norm(module) and "forward" not in vars(module):
            module.forward = functools.partial(_normalize, module)
        elif any(isinstance(child, QuantizedLinear) for child in module.children()):
            module._qloom_attends = True
