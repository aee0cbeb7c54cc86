"""Objects' state as flat named arrays, so that weights and checkpoints are safetensors and never pickles.

State is made of arrays, tensors, plain scalars, NumPy and torch generators, torch modules and optimisers,
lists, tuples and dicts of these, and objects whose `checkpointed` attribute names such attributes.
It is restored into a newly constructed object. Arrays of unchanged shape are filled in place, so views and
kernels bound to them stay valid.
"""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]

_LAYOUT = "layout"


class UnsavableError(TypeError):
    """The state holds something that has no form as arrays."""


def capture_state(owner: object, attributes: Iterable[str]) -> Arrays:
    """A copy of the named attributes of `owner`."""
    arrays: Arrays = {}
    layout = {name: _flatten(getattr(owner, name), name, arrays) for name in attributes}
    return {**arrays, _LAYOUT: np.frombuffer(json.dumps(layout).encode(), np.uint8)}


def restore_state(owner: object, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Put captured attributes back into `owner`."""
    _restore_attributes(owner, json.loads(arrays[_LAYOUT].tobytes()), arrays)


def restore_weights(agent: Any, arrays: Mapping[str, NDArray[Any]]) -> None:
    """As `restore_state`, for a file that anyone may have written: it sets only what the agent declares."""
    _restore_attributes(agent, _select_entries(json.loads(arrays[_LAYOUT].tobytes()), agent.weights), arrays)


def _get_declared_attributes(owner: Any) -> tuple[str, ...]:
    return *getattr(owner, "weights", ()), *owner.checkpointed


def _select_entries(layout: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: layout[name] for name in names}


def _flatten(value: Any, path: str, arrays: Arrays) -> tuple[str, Any]:
    torch = sys.modules.get("torch")  # only agents that use it pay for its import
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        array = np.array(value, order="C")
        if array.dtype.kind == "c":  # safetensors has no complex128
            parts = _flatten(np.stack([array.real, array.imag], axis=-1), path, arrays)[1]
            return "scalar" if isinstance(value, np.generic) else "array", {"complex": parts}
        while path in arrays:  # the keys 1 and "1" give the same path
            path += "'"
        arrays[path] = array.reshape(-1).view(np.uint8) if array.dtype.names else array
        if isinstance(value, np.generic):
            return "scalar", path
        return "records" if array.dtype.names else "array", path
    if value is None or isinstance(value, bool | int | float | str):
        return "plain", value
    if isinstance(value, complex):
        return _flatten(np.complex128(value), path, arrays)
    if isinstance(value, np.random.Generator):
        return "generator", _flatten(value.bit_generator.state, path, arrays)
    if torch and isinstance(value, torch.Tensor):
        return "tensor", _flatten(value.numpy(force=True), path, arrays)[1]
    if torch and isinstance(value, torch.Generator):
        return "torch generator", _flatten(value.get_state(), path, arrays)
    if hasattr(value, "state_dict"):
        return "module", _flatten(value.state_dict(), path, arrays)
    if getattr(value, "checkpointed", None) is not None:
        names = _get_declared_attributes(value)
        return "object", {name: _flatten(getattr(value, name), f"{path}.{name}", arrays) for name in names}
    if isinstance(value, list | tuple):
        items = [_flatten(item, f"{path}.{index}", arrays) for index, item in enumerate(value)]
        return "list" if isinstance(value, list) else "tuple", items
    if isinstance(value, dict):
        keys = [_flatten_key(key, path) for key in value]
        return "dict", [
            (k, _flatten(item, f"{path}.{k}", arrays)) for k, item in zip(keys, value.values(), strict=True)
        ]
    raise UnsavableError(f"cannot save {path}, a {type(value).__name__}")


def _flatten_key(key: Any, path: str) -> Any:
    """JSON for the keys of a Q-table: a list stands for a tuple, and an object for bytes."""
    if isinstance(key, tuple):
        return [_flatten_key(part, path) for part in key]
    if isinstance(key, bytes):
        return {"hex": key.hex()}
    if key is None or isinstance(key, str | int | float | np.number | np.bool_):
        return key.item() if isinstance(key, np.generic) else key
    raise UnsavableError(f"cannot save {path}, which has a {type(key).__name__} as a key")


def _rebuild_key(key: Any) -> Any:
    if isinstance(key, list):
        return tuple(map(_rebuild_key, key))
    return bytes.fromhex(key["hex"]) if isinstance(key, dict) else key


def _restore_attributes(owner: object, layout: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> None:
    for name, entry in layout.items():
        current = getattr(owner, name, None)
        rebuilt = _rebuild(current, entry, arrays)
        if rebuilt is not current or getattr(getattr(type(owner), name, None), "fset", None):
            setattr(owner, name, rebuilt)


def _rebuild(current: Any, entry: tuple[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Any:
    kind, content = entry
    match kind:
        case "plain":
            return content
        case "scalar":
            return _read_array(content, arrays)[()]
        case "records":
            return _restore_array(
                current, arrays[content].view(current.dtype).reshape(-1, *current.shape[1:])
            )
        case "array":
            return _restore_array(current, _read_array(content, arrays))
        case "tensor":
            return _restore_tensor(current, _read_array(content, arrays))
        case "list" | "tuple":
            existing = current if isinstance(current, list | tuple) and len(current) == len(content) else None
            items = [
                _rebuild(existing[i] if existing else None, item, arrays) for i, item in enumerate(content)
            ]
            return items if kind == "list" else getattr(current, "_make", tuple)(items)
        case "dict":
            table = current if isinstance(current, dict) else {}  # in place, so a defaultdict stays one
            entries = [(_rebuild_key(key), item) for key, item in content]
            filled = {key: _rebuild(table.get(key), item, arrays) for key, item in entries}
            table.clear()
            table.update(filled)
            return table
        case "generator":
            current.bit_generator.state = _rebuild(None, content, arrays)
        case "torch generator":
            current.set_state(_rebuild(None, content, arrays))
        case "module":
            current.load_state_dict(_rebuild(None, content, arrays))
        case "object":
            _restore_attributes(current, _select_entries(content, _get_declared_attributes(current)), arrays)
    return current


def _read_array(location: str | dict[str, str], arrays: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
    if isinstance(location, str):
        return arrays[location]
    parts = arrays[location["complex"]]
    return parts.view(np.result_type(parts, np.complex64))[..., 0]


def _restore_array(current: Any, saved: NDArray[Any]) -> NDArray[Any]:
    if isinstance(current, np.ndarray) and (current.shape, current.dtype) == (saved.shape, saved.dtype):
        current[...] = saved
        return current
    return saved.copy()


def _restore_tensor(current: Any, saved: NDArray[Any]) -> Any:
    import torch

    tensor = torch.from_numpy(saved.copy())
    if not isinstance(current, torch.Tensor):
        return tensor
    if current.shape != tensor.shape or current.is_complex() != tensor.is_complex():
        return tensor.to(current.device)
    current.data.copy_(tensor)
    return current
