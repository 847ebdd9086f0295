"""Importing this lets transformers load and save qloom's model folders.

A folder has an empty tensor in the place of each quantized one. transformers loads and ties those
as it would the floats, and the quantizer then puts quantized layers where they ended up. Without
this module, their shapes make loading fail.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from transformers import PreTrainedModel
from transformers import core_model_loading as loading
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.modeling_utils import LoadStateDictConfig
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from . import _core, _models
from ._arrays import FLOAT32, FLOATS, TYPE_OF, _to_torch
from ._layers import QuantizedLayer
from ._layout import find_layout
from ._matmul import Activations, text_of
from ._quantized import Quantized
from ._scheme import as_scheme
from ._shortcuts import take_shortcuts
from ._stored import from_bytes

__all__: list[str] = []

_METHOD = "qloom"
_DTYPE_NAMED = {_core.TYPES[TYPE_OF[dtype]]: dtype for dtype in FLOATS} | {"f64": FLOAT32}


@register_quantization_config(_METHOD)
class _Config(QuantizationConfigMixin):
    def __init__(self, activations: Activations = "int8", **_: Any) -> None:
        self.quant_method = _METHOD
        self.activations = text_of(activations)


class _Checkpoint:
    """The quantized tensors of a folder's files."""

    def __init__(self, paths: Iterable[str]) -> None:
        self.table: dict[str, Any] = {}
        self.path_of: dict[str, str] = {}
        for path in paths:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                self.path_of |= dict.fromkeys(file.keys(), path)
            version = metadata.get("qloom.version", "1")
            if version not in ("1", "2"):
                raise ValueError(f"{path} has version {version} of qloom's format: upgrade qloom")
            self.table |= json.loads(metadata.get("qloom.tensors", "{}"))
        if not self.table:
            raise ValueError(
                "config.json says that qloom quantized this model, but its weights have no "
                "qloom.tensors in their metadata"
            )

    def _read_bytes(self, name: str) -> Any:
        if name not in self.path_of:
            raise ValueError(f"the checkpoint lacks {name!r}")
        with safe_open(self.path_of[name], "pt") as file:
            return file.get_tensor(name).reshape(-1).view(torch.uint8).numpy().data

    def read(self, name: str) -> tuple[Quantized[Any], bool]:
        """The tensor, and whether it is transposed."""
        entry = self.table[name]
        scheme, shape = as_scheme(entry["scheme"]), tuple(entry["shape"])
        dtype = _DTYPE_NAMED[entry["type"]]
        fields = find_layout(scheme, dtype, shape, 0).beside
        given = {field: self._read_bytes(f"{name}.{field}") for field in fields}
        stored = from_bytes(scheme, shape, self._read_bytes(f"{name}.data"), dtype=dtype, **given)
        return stored, entry.get("transposed", False)

    def are_equal(self, name: str, other: str) -> bool:
        same_kind = self.table[name] == self.table[other]
        return same_kind and self.read(name)[0].to_bytes() == self.read(other)[0].to_bytes()


def follow_names(model: Any, names: Iterable[str]) -> dict[str, tuple[str, bool]]:
    """The parameter that each of a checkpoint's names loads into, and whether by a conversion."""
    steps = get_model_conversion_mapping(model)
    renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, loading.WeightConverter)]
    keys, prefix = dict(model.named_parameters(remove_duplicate=False)), model.base_model_prefix
    found = {}
    for name in names:
        key, pattern = loading.rename_source_key(name, renamings, converters, prefix, keys)
        if key not in keys and name in keys:
            key, pattern = name, None
        if key in keys:
            found[name] = key, pattern is not None
    return found


def find_keys(model: Any, names: Iterable[str]) -> dict[str, str]:
    """The model's name for each of a checkpoint's tensors that it takes unchanged."""
    found = follow_names(model, names) if isinstance(model, PreTrainedModel) else {}
    return {name: key for name, (key, is_converted) in found.items() if not is_converted}


def _parts_of(model: torch.nn.Module) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, PreTrainedModel)]


def refuse_other_quantizers(model: torch.nn.Module) -> None:
    for part in _parts_of(model):
        quantizer = getattr(part, "hf_quantizer", None)
        if not isinstance(quantizer, _Quantizer | None) and getattr(part, "is_quantized", False):
            raise ValueError(f"the model is already quantized, by {type(quantizer).__name__}")


def adopt(model: torch.nn.Module, activations: Activations) -> None:
    """Has `save_pretrained` write qloom's format, and `tie_weights` pass over our layers."""
    take_shortcuts(model)
    config = _Config(activations)
    for part in _parts_of(model):
        layers = _layers_of(part)
        if not layers:
            continue
        part.hf_quantizer, part.config.quantization_config = _Quantizer(config), config
        ties = part.all_tied_weights_keys
        for target, source in ties.items():
            if target in layers and source in layers:
                layers[target]._is_tied_copy = True
        ours = {
            f"{key.removesuffix('weight')}{end}" for key in layers for end in ("weight", "bias")
        }
        ties = {target: source for target, source in ties.items() if not {target, source} & ours}
        part._tied_weights_keys = part.all_tied_weights_keys = ties


def _layers_of(model: torch.nn.Module) -> dict[str, Any]:
    """By the name of the weight that each stands for."""
    modules = model.named_modules(remove_duplicate=False)
    return {f"{path}.weight": m for path, m in modules if isinstance(m, QuantizedLayer)}


@register_quantizer(_METHOD)
class _Quantizer(HfQuantizer):
    requires_calibration = True  # that is, it only loads: quantize_model quantizes
    is_trainable = False
    is_compileable = True

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        return True

    def validate_environment(self, device_map: Any = None, **_: Any) -> None:
        devices = device_map.values() if isinstance(device_map, dict) else [device_map or "cpu"]
        if any(str(device) not in ("cpu", "auto") for device in devices):
            raise ValueError(f"qloom runs on the CPU, not on device_map={device_map}")

    def update_device_map(self, device_map: Any) -> None:
        return None

    # ---- Loading ----

    def _process_model_before_weight_loading(self, model: Any, **arguments: Any) -> None:
        self._checkpoint = _Checkpoint(arguments["checkpoint_files"] or ())
        self._targets = follow_names(model, self._checkpoint.table)
        keys = {key for key, _ in self._targets.values()}
        self._shapes = {key: model.get_parameter(key).shape for key in keys}
        arrays = rf"\.({'|'.join(('data', *_core.FIELDS))})$"
        ignored = model._keys_to_ignore_on_load_unexpected
        kind = set if isinstance(ignored, set) else list  # it depends on the release
        model._keys_to_ignore_on_load_unexpected = kind([*(ignored or ()), arrays])

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        """transformers lets these be of another shape."""
        return param_name in self._shapes

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        activations = self.quantization_config.activations
        self._load_converted(model)
        changes: _models.Changes = {}
        for name, holders in self._find_holders(model).items():
            try:
                changes |= self._load(name, holders, activations)
            except ValueError as error:
                raise ValueError(f"tensor {name!r}: {error}") from None
        _models.apply_changes(model, changes)
        del self._checkpoint
        adopt(model, activations)

    def _check_shape(self, key: str, shape: Iterable[int]) -> None:
        if tuple(shape) != self._shapes[key]:
            wanted = list(self._shapes[key])
            raise ValueError(f"the model's {key} is {wanted}, and the checkpoint's {list(shape)}")

    def _find_holders(self, model: Any) -> dict[str, list[_models.Holder]]:
        """By the name in the checkpoint. Of tied weights, it may have one or all."""
        name_of = {key: name for name, (key, converts) in self._targets.items() if not converts}
        found: dict[str, list[_models.Holder]] = {}
        for holders in _models.find_holders(model).values():
            names = [name_of[holder.key] for holder in holders if holder.key in name_of]
            for holder in holders if names else ():
                name = name_of.get(holder.key, names[0])
                is_apart = name != names[0] and not self._checkpoint.are_equal(name, names[0])
                found.setdefault(name if is_apart else names[0], []).append(holder)
        return found

    def _load(self, name: str, holders: list[_models.Holder], activations: str) -> _models.Changes:
        """What no layer of ours can hold is dequantized."""
        stored, is_transposed = self._checkpoint.read(name)
        shape = (*stored.shape[:-2], *stored.shape[:-3:-1]) if is_transposed else stored.shape
        self._check_shape(self._targets[name][0], shape)
        try:
            changes = _models.make_layers(holders, stored, is_transposed, activations)
        except ValueError as error:
            warnings.warn(f"qloom dequantizes {name!r}: {error}", stacklevel=1)
            changes = {}
        if others := [holder for holder in holders if holder not in changes]:
            dtype = getattr(others[0].module, others[0].attribute).dtype
            floats = _models.as_floats_of(stored, is_transposed, dtype)
            changes |= dict.fromkeys(others, torch.nn.Parameter(floats))
        return changes

    def _load_converted(self, model: Any) -> None:
        """Tensors that transformers joins or splits, such as experts, go through it as floats."""
        sources: dict[str, list[str]] = {}
        for name, (key, is_converted) in self._targets.items():
            if is_converted:
                sources.setdefault(key, []).append(name)
        for key, names in sources.items():
            dtype = model.get_parameter(key).dtype
            floats = {n: _models.as_floats_of(*self._checkpoint.read(n), dtype) for n in names}
            steps = get_model_conversion_mapping(model)
            settings = LoadStateDictConfig(dtype=dtype, hf_quantizer=self, weight_mapping=steps)
            loading.convert_and_load_state_dict_in_model(model, floats, settings, None)
            self._check_shape(key, model.get_parameter(key).shape)

    # ---- Saving ----

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, Any], dict[str, str]]:
        model._weight_conversions = []  # or the tensors would be renamed, and the table not
        state, table, layers = model.state_dict(), {}, _layers_of(model)
        originals = {layer._matrix for layer in layers.values() if not layer._is_tied_copy}
        for name, layer in layers.items():
            del state[f"{name.removesuffix('weight')}_extra_state"]
            if layer._is_tied_copy and layer._matrix in originals:
                del state[name]
                continue
            stored = layer._matrix.stored()
            arrays = {"data": stored._data, **stored._fields}
            state |= {f"{name}.{field}": _to_torch(a.copy()) for field, a in arrays.items()}
            type_name = _core.TYPES[TYPE_OF[stored.dtype]]
            state[name] = _to_torch(np.empty(state[name].shape, stored.dtype))
            table[name] = {"shape": stored.shape, "type": type_name, "scheme": stored.scheme.text}
            if layer._matrix.form.is_k_by_n != layer._is_conv1d:
                table[name]["transposed"] = True
        version = "2" if any("transposed" in entry for entry in table.values()) else "1"
        return state, {"qloom.version": version, "qloom.tensors": json.dumps(table)}
