"""Putting a torch model on quantized layers, as the planner says."""

from __future__ import annotations

import fnmatch
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import torch

from . import _core
from ._arrays import TYPE_OF, Array, as_floats
from ._layers import QuantizedEmbedding, QuantizedLayer, QuantizedLinear
from ._matmul import Activations
from ._matrix import FLOAT_TYPES, Matrix
from ._ops import quantize
from ._quantized import Quantized
from ._scheme import Scheme, _user_presets, as_scheme

Model = TypeVar("Model", bound=torch.nn.Module)

_NO_AXIS = _NOT_FLOAT = -1


class Holder(NamedTuple):
    """One of the places where a model has a parameter."""

    path: str
    module: Any
    attribute: str

    @property
    def key(self) -> str:
        return f"{self.path}.{self.attribute}".lstrip(".")

    @property
    def kind(self) -> str | None:
        """None if no layer of ours can stand in. A subclass may compute something else."""
        kind = type(self.module)
        if not self.path or self.attribute != "weight":
            return None
        if kind is torch.nn.Embedding and self.module.max_norm is None:
            return "embedding"
        if kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers."):
            return "conv1d"
        return "linear" if kind is torch.nn.Linear else None


Holders: TypeAlias = dict[torch.Tensor, list[Holder]]
Changes: TypeAlias = dict[Holder, torch.nn.Module | torch.nn.Parameter]


def find_holders(model: torch.nn.Module) -> Holders:
    holders: Holders = {}
    for path, module in model.named_modules(remove_duplicate=False):
        for attribute, tensor in module.named_parameters(recurse=False, remove_duplicate=False):
            holders.setdefault(tensor, []).append(Holder(path, module, attribute))
    return holders


def _hugging_face(model: torch.nn.Module) -> Any:
    """`qloom.transformers`, if any part of the model is from transformers 5 or later."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    if not any(isinstance(module, base) for module in model.modules()):
        return None
    if sys.modules["transformers"].__version__.startswith("4."):
        return None
    from . import transformers

    return transformers


# ---- Planning ----


class Choice(NamedTuple):
    scheme: str | None
    is_transposed: bool


Rule: TypeAlias = tuple[str | None, str | None]  # a tensor's name, and its scheme


def _describe(name: str, tensor: torch.Tensor, holders: list[Holder], is_wanted: bool) -> Any:
    is_float = is_wanted and tensor.is_floating_point()
    kind = holders[0].kind
    axis = _NO_AXIS if kind is None else int(kind != "conv1d")
    float_type = FLOAT_TYPES.get(tensor.dtype, 0) if is_float else _NOT_FLOAT
    return name, tuple(tensor.shape), float_type, axis, kind == "embedding"


def _ask_planner(
    model: Any, tensors: list[Any], text: str, path: str | None, rule: Rule, *more: str
) -> list[Choice]:
    presets = [name.encode() + b" = " + scheme for name, scheme in _user_presets.items()]
    config = getattr(model, "config", None)
    heads, keys, experts = (
        getattr(config, f"num_{what}", None) or 0
        for what in ("attention_heads", "key_value_heads", "local_experts")
    )
    traits = getattr(config, "model_type", None), heads // keys if keys else 1, experts
    presets += [entry.encode() for entry in more]
    return [Choice(*c) for c in _core.plan_model(tensors, traits, presets, text, path, rule)]


def _plan_by_scheme(
    model: Any, holders: Holders, wanted: Holders, scheme: str | Scheme, head: str | Scheme | None
) -> dict[torch.Tensor, Choice]:
    """The schemes go as presets: the planner would take an `axis` in their text literally."""
    tensors = [_describe(held[0].key, t, held, t in wanted) for t, held in holders.items()]
    mix = scheme if isinstance(scheme, str) and _core.is_mix(scheme) else None
    presets = [] if mix else [f"qloom.body = {as_scheme(scheme)}"]
    rule: Rule = None, None
    output_layer = getattr(model, "get_output_embeddings", lambda: None)()
    for tensor, held in wanted.items():
        if head is not None and any(h.module is output_layer and h.kind for h in held):
            presets.append(f"qloom.head = {as_scheme(head)}")
            rule = holders[tensor][0].key, "qloom.head"
    choices = _ask_planner(model, tensors, mix or "qloom.body", None, rule, *presets)
    return dict(zip(holders, choices, strict=True))


def _plan_by_file(model: Any, holders: Holders, path: str) -> dict[torch.Tensor, Choice]:
    """A plan has a checkpoint's names, which need not be the model's, and its unused tensors."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from None
    by_key = {holder.key: tensor for tensor, held in holders.items() for holder in held}
    words = [re.split(r"\s+", line.partition("#")[0].strip()) for line in lines]
    hub = _hugging_face(model)
    keys = hub.find_keys(model, [line[0] for line in words]) if hub else {}
    named = {}
    for number, (name, *rest) in enumerate(words):
        key = keys.get(name) or name
        if key in by_key:
            named[name] = by_key[key]
        elif rest[2:] == ["keep"]:
            lines[number] = ""
    listed = set(named.values())
    named |= {held[0].key: tensor for tensor, held in holders.items() if tensor not in listed}
    tensors = [_describe(name, tensor, holders[tensor], True) for name, tensor in named.items()]
    choices = _ask_planner(model, tensors, "\n".join(lines), path, (None, None))
    plan: dict[torch.Tensor, Choice] = {}
    for (name, tensor), choice in zip(named.items(), choices, strict=True):
        if plan.setdefault(tensor, choice) != choice:
            raise ValueError(f"{path}: tensor '{name}' is tied to one that has another scheme")
    return plan


# ---- Swapping ----


def make_layers(
    holders: list[Holder], stored: Quantized[Any], is_transposed: bool, activations: Activations
) -> Changes:
    """Layers that share one matrix, for those of a tensor's holders that can have one."""
    kinds = {holder.kind for holder in holders} - {None}
    if not kinds:
        return {}
    is_k_by_n = is_transposed != ("conv1d" in kinds)
    if len(kinds) > 1 and "conv1d" in kinds:
        raise ValueError("it is shared by layers that read it along different axes")
    if "embedding" in kinds and is_k_by_n:
        raise ValueError("its rows cannot be looked up in a scheme that stores it transposed")
    matrix = Matrix(stored, is_k_by_n, kinds != {"embedding"})
    layers: dict[torch.nn.Module, QuantizedLayer] = {}  # a shared layer stays shared
    for holder in holders:
        old = holder.module
        if holder.kind == "embedding":
            layers[old] = QuantizedEmbedding._on(matrix, old.weight, old.padding_idx)
            layers[old](torch.zeros(1, dtype=torch.long))  # fails if rows share bytes
        elif holder.kind:
            layers[old] = QuantizedLinear._on(matrix, old.weight, old.bias, activations)
            layers[old]._is_conv1d = holder.kind == "conv1d"
    return {h: layers[h.module].train(h.module.training) for h in holders if h.kind}


def as_floats_of(stored: Quantized[Any], is_transposed: bool, dtype: torch.dtype) -> torch.Tensor:
    """What the float model's tensor becomes."""
    values = torch.as_tensor(stored.dequantize(threads=torch.get_num_threads()))
    return (values.mT if is_transposed else values).to(dtype).contiguous()


def apply_changes(model: torch.nn.Module, changes: Changes) -> None:
    for holder, new in changes.items():
        if isinstance(new, torch.nn.Module):
            parent, _, child = holder.path.rpartition(".")
            setattr(model.get_submodule(parent), child, new)
        else:
            setattr(holder.module, holder.attribute, new)


def _quantize_unharmed(tensor: torch.Tensor, scheme: str) -> Quantized[Array]:
    floats, threads = as_floats(tensor.contiguous(), "it"), torch.get_num_threads()
    stored = quantize(floats, scheme, threads=threads)
    decoded = stored.dequantize(threads=threads)
    ruin = _core.find_ruin(stored.scheme._handle, floats, TYPE_OF[floats.dtype], decoded, threads)
    if ruin:
        raise ValueError(f"{ruin}; exclude it, or take a scheme with smaller blocks or more bits")
    return stored


def _choose_holders(holders: Holders, exclude: str | Iterable[str], any_kind: bool) -> Holders:
    globs = [exclude] if isinstance(exclude, str) else list(exclude)
    wanted = {}
    for tensor, held in holders.items():
        free = [h for h in held if not any(fnmatch.fnmatchcase(h.path, glob) for glob in globs)]
        free = [holder for holder in free if holder.kind or any_kind]
        # An embedding gains nothing while another layer keeps its floats.
        if len(free) == len(held) or any(h.kind in ("linear", "conv1d") for h in free):
            wanted[tensor] = free
    return wanted


def swap_layers(
    model: torch.nn.Module,
    scheme: str | Scheme | None,
    plan: str | os.PathLike[str] | None,
    head: str | Scheme | None,
    exclude: str | Iterable[str],
    activations: Activations,
    checkpoint_dtype: torch.dtype | None = None,
) -> None:
    """With `checkpoint_dtype`, the model becomes what the command's folder would load as: weights
    are quantized from that type, and those that no layer of ours can hold are rounded too."""
    if (scheme is None) == (plan is None) or (plan is not None and head is not None):
        raise ValueError("give either a scheme, perhaps with another for the head, or a plan")
    holders = find_holders(model)
    wanted = _choose_holders(holders, exclude, checkpoint_dtype is not None)
    if scheme is not None:
        choices = _plan_by_scheme(model, holders, wanted, scheme, head)
    else:
        choices = _plan_by_file(model, holders, os.fspath(plan or ""))

    changes: Changes = {}
    for tensor, held in wanted.items():
        chosen, is_transposed = choices[tensor]
        if chosen is None:
            continue
        try:
            source = tensor.detach().to(checkpoint_dtype)
            if checkpoint_dtype is not None and not torch.equal(source.to(tensor.dtype), tensor):
                source = tensor.detach()
            stored = _quantize_unharmed(source.mT if is_transposed else source, chosen)
            changes |= make_layers(held, stored, is_transposed, activations)
        except ValueError as error:
            raise ValueError(f"tensor {held[0].key!r}: {error}") from None
        if others := [holder for holder in held if not holder.kind]:
            floats = as_floats_of(stored, is_transposed, tensor.dtype)
            changes |= dict.fromkeys(others, torch.nn.Parameter(floats))
    if not changes:
        raise ValueError(
            "the model has no nn.Linear, Conv1D or nn.Embedding left to swap; for a lone layer, "
            "use QuantizedLinear(layer.weight, layer.bias, scheme)"
        )
    hub = _hugging_face(model)
    if hub:
        hub.refuse_other_quantizers(model)
    apply_changes(model, changes)
    if hub:
        hub.adopt(model, activations)


def _release_floats(model: torch.nn.Module) -> None:
    """A checkpoint stays mapped while any of its tensors lives, and malloc keeps what is freed."""
    for tensor in (*model.parameters(), *model.buffers()):
        is_plain = type(tensor.data) is torch.Tensor and tensor.layout is torch.strided
        if is_plain and tensor.is_floating_point() and not tensor.untyped_storage().resizable():
            tensor.data = tensor.data.clone()
    _core.trim_heap()


def quantize_model(
    model: Model,
    scheme: str | Scheme | None = None,
    *,
    plan: str | os.PathLike[str] | None = None,
    head: str | Scheme | None = None,
    exclude: str | Iterable[str] = (),
    activations: Activations = "int8",
) -> Model:
    """Swaps `nn.Linear`, `Conv1D` and `nn.Embedding` for quantized layers, and returns the model.

    Each gets the scheme that `qloom plan` would give it, or the one in the file `plan`. `scheme`
    may name a mix, such as "q4_k_m". `head` is a scheme for a Hugging Face model's output layer,
    and `exclude` takes globs of module names. If any layer fails, none is swapped.
    """
    swap_layers(model, scheme, plan, head, exclude, activations)
    _release_floats(model)
    return model
