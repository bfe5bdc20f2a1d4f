"""Nested dicts, lists and tuples of tensors and plain values, as a file holds them.

Each tensor has an ordinary entry, named by its keys with dots between them. The rest is JSON in the
metadata. None, booleans, integers, strings, finite floats and lists stand for themselves there, and
any other value is an object whose first key says what it is:

    "cuferry.structure.version": "1"
    "cuferry.structure": '{"dict":[["step",7],["betas",{"tuple":[0.9,0.99]}],["w",{"tensor":"w"}]]}'

Two kinds may have a second key. A tensor's "order" lists its axes from the widest stride to the
narrowest, and a mapping's "_metadata" is that attribute of a module's state dict.
"""

import contextlib
import json
import math
import struct
import sys
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from ._dtypes import FROM_SAFETENSORS, TO_SAFETENSORS
from ._stored import Stored
from ._torch import is_torch_tensor

_STRUCTURE_KEY = "cuferry.structure"
_VERSION_KEY = "cuferry.structure.version"
STRUCTURE_KEYS = (_STRUCTURE_KEY, _VERSION_KEY)
_VERSION = 1

_MAX_DEPTH = 64
_MAX_VALUES = 1_000_000
_MAX_CHARACTERS = 16_000_000

_MAPPING_TYPES: dict[str, type[dict[Any, Any]]] = {
    "dict": dict,
    "ordered_dict": OrderedDict,
    "counter": Counter,  # MultiStepLR keeps its milestones in one.
}
_MAPPING_TAGS: dict[type, str] = {kind: tag for tag, kind in _MAPPING_TYPES.items()}
_KEY_TYPES = (str, int, float, bool, type(None))

# The keys and indices that lead from the root of a tree to a value.
Keys = tuple[object, ...]
# A tensor's axes from the widest stride to the narrowest. It is empty for row-major order.
Order = tuple[int, ...]
_TensorNamed = Callable[[str, Order], object]


@dataclass(slots=True)
class _TensorName:
    """Stands for a tensor in a tree whose tensors have not been read."""

    name: str
    order: Order


def flatten(tree: object) -> tuple[dict[str, object], dict[str, str]]:
    """Returns the tensors by name, and the metadata from which `Structure` rebuilds the tree.

    A mapping of strings to tensors needs no such metadata.
    """
    if _is_flat(tree):
        return dict(tree), {}
    encoder = _Encoder()
    text = json.dumps(encoder.encode(tree, ()), separators=(",", ":"))
    _require_characters_in_limit(len(text))
    return encoder.tensors, {_VERSION_KEY: str(_VERSION), _STRUCTURE_KEY: text}


def destinations_by_name(tree: object, structure: "Structure | None") -> dict[str, object]:
    """The tensors of a tree that is to be filled, each under the name that the file has for it."""
    if _is_flat(tree):
        return dict(tree)
    names = structure.names_by_keys() if structure else {}
    tensors: dict[str, object] = {}
    for keys, leaf in _leaves(tree, (), _Limits()):
        if not _is_tensor(leaf):
            raise TypeError(
                f"{_describe(keys)} is of type {type(leaf).__name__}, and only a tensor can be "
                "filled; load(path, device=...) returns a whole tree"
            )
        name = names.get(keys, _joined(keys))
        if name in tensors:
            raise ValueError(f"{_describe(keys)} and another destination are both named {name!r}")
        tensors[name] = leaf
    return tensors


class Structure:
    """The tree that a file describes. The text is parsed only when the tree is asked for."""

    def __init__(self, path: str, text: str, entries: Mapping[str, Stored]) -> None:
        self._path = path
        self._text = text
        self._entries = entries

    @staticmethod
    def of(
        path: str, metadata: Mapping[str, str], entries: Mapping[str, Stored]
    ) -> "Structure | None":
        """Returns None for a flat file. Raises `ValueError` for a version that isn't known."""
        if not any(key in metadata for key in STRUCTURE_KEYS):
            return None
        version = metadata.get(_VERSION_KEY, "")
        if not (version.isascii() and version.isdecimal() and len(version) < 10):
            raise ValueError(f"the structure in {path!r} has no proper version number")
        if int(version) > _VERSION:
            raise ValueError(
                f"the structure in {path!r} has version {version}, which is newer than the "
                f"version {_VERSION} that this cuferry reads; upgrade cuferry"
            )
        return Structure(path, metadata.get(_STRUCTURE_KEY, ""), entries)

    def require_valid(self) -> None:
        self.build(_TensorName)

    def names_by_keys(self) -> dict[Keys, str]:
        leaves = _leaves(self.build(_TensorName), (), _Limits())
        return {keys: leaf.name for keys, leaf in leaves if isinstance(leaf, _TensorName)}

    def build(self, tensor_named: _TensorNamed) -> Any:
        """Returns a new tree. Raises `ValueError` unless it has each of the file's tensors once."""
        unused = dict.fromkeys(self._entries)

        def take(name: str, order: Order) -> object:
            if name not in unused:
                raise ValueError(f"it needs a tensor {name!r}, which the file lacks")
            del unused[name]
            if order and sorted(order) != list(range(len(self._entries[name].shape))):
                raise ValueError(f"its order of the axes of {name!r} doesn't fit their number")
            return tensor_named(name, order)

        try:
            _require_characters_in_limit(len(self._text))
            tree = _decode(json.loads(self._text), take, 0, _Limits())
            if unused:
                raise ValueError(f"it has no place for the file's tensor {next(iter(unused))!r}")
        except (ValueError, struct.error, RecursionError) as error:
            raise ValueError(f"the structure in {self._path!r} is not valid: {error}") from None
        return tree


class _Limits:
    """Bounds one walk over a tree, which can be far larger than its objects if they are shared."""

    def __init__(self) -> None:
        self.values = 0
        self._open: dict[int, Keys] = {}

    def count(self, values: int, depth: int) -> None:
        """Counts the values of a container that lies inside `depth` others."""
        self.values += values
        if self.values > _MAX_VALUES:
            raise ValueError(f"the tree has more values than the limit of {_MAX_VALUES}")
        if depth >= _MAX_DEPTH:
            raise ValueError(f"the tree is nested deeper than the limit of {_MAX_DEPTH} levels")

    def enter(self, container: Any, keys: Keys) -> None:
        if id(container) in self._open:
            outer = _describe(self._open[id(container)])
            raise ValueError(f"the tree contains itself: {_describe(keys)} is {outer}")
        self.count(len(container), len(keys))
        self._open[id(container)] = keys

    def leave(self, container: object) -> None:
        del self._open[id(container)]


class _Encoder:
    """Turns a tree into what `json.dumps` takes, and collects its tensors."""

    def __init__(self) -> None:
        self.tensors: dict[str, object] = {}
        self._limits = _Limits()
        self._characters = 0
        self._uses_of_name = Counter(["__metadata__"])  # The format reserves that name.

    def encode(self, value: Any, keys: Keys) -> object:
        if type(value) in _KEY_TYPES:
            return self._encode_plain(value)
        if isinstance(value, np.generic):
            if value.dtype in TO_SAFETENSORS:
                return {"numpy_scalar": [TO_SAFETENSORS[value.dtype], value.tobytes().hex()]}
        elif _is_tensor(value):
            name, order = self._add_tensor(value, keys), _order_of(value)
            return {"tensor": name, "order": order} if order else {"tensor": name}
        elif isinstance(value, Mapping | list | tuple):
            self._limits.enter(value, keys)
            node = self._encode_container(value, keys)
            self._limits.leave(value)
            return node
        elif type(value) is complex:
            return {"complex": struct.pack(">dd", value.real, value.imag).hex()}
        raise TypeError(
            f"{_describe(keys)} is of type {type(value).__name__}, which can't be stored; a file "
            "holds tensors, dicts, lists, tuples, numbers, strings and None"
        )

    def _encode_container(self, container: Any, keys: Keys) -> object:
        if not isinstance(container, Mapping):
            items = [self.encode(item, (*keys, i)) for i, item in enumerate(container)]
            return items if isinstance(container, list) else {"tuple": items}
        pairs = []
        for key, item in container.items():
            if type(key) not in _KEY_TYPES:
                raise TypeError(
                    f"{_describe(keys)} has a key of type {type(key).__name__}, which can't be "
                    "stored; a key is a string, a number or None"
                )
            pairs.append((self._encode_plain(key), self.encode(item, (*keys, key))))
        node: dict[str, object] = {_MAPPING_TAGS.get(type(container), "dict"): pairs}
        # Without their versions, some modules refuse a state dict, and others reset a part of it.
        if type(container) is OrderedDict and hasattr(container, "_metadata"):
            # A hook may have put anything there, which is no reason to lose the checkpoint.
            with contextlib.suppress(TypeError):
                node["_metadata"] = self._encode_without_tensors(container._metadata, keys)
        return node

    def _encode_without_tensors(self, value: object, keys: Keys) -> object:
        encoder = _Encoder()
        node = encoder.encode(value, (*keys, "_metadata"))
        if encoder.tensors:
            raise TypeError("it has a tensor")
        self._limits.count(encoder._limits.values, len(keys))
        return node

    def _encode_plain(self, value: object) -> object:
        if isinstance(value, str):
            self._count_characters(len(value))
        elif isinstance(value, float) and not math.isfinite(value):
            return {"float": struct.pack(">d", value).hex()}
        return value

    def _add_tensor(self, tensor: object, keys: Keys) -> str:
        # Different keys, such as 1 and "1", can make the same name.
        name = plain_name = _joined(keys)
        while name in self._uses_of_name:
            self._uses_of_name[plain_name] += 1
            name = f"{plain_name}#{self._uses_of_name[plain_name]}"
        self._uses_of_name[name] = 1
        self._count_characters(len(name))
        self.tensors[name] = tensor
        return name

    def _count_characters(self, count: int) -> None:
        self._characters += count
        _require_characters_in_limit(self._characters)


def _order_of(tensor: Any) -> Order:
    """A fused optimizer needs its state in the layout of the parameters, such as channels_last."""
    if not is_torch_tensor(tensor) or tensor.layout is not sys.modules["torch"].strided:
        return ()
    # PyTorch can't rearrange pairs of float4 values.
    if tensor.is_nested or tensor.is_contiguous() or "float4" in str(tensor.dtype):
        return ()
    strides = tensor.stride()
    order = tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))
    return order if tensor.permute(order).is_contiguous() else ()


def _decode(node: object, take: _TensorNamed, depth: int, limits: _Limits) -> object:
    match node:
        case list(items) | {"tuple": list(items)}:
            limits.count(len(items), depth)
            values = [_decode(item, take, depth + 1, limits) for item in items]
            return values if isinstance(node, list) else tuple(values)
        case {"tensor": str(name), "order": list(axes)} if all(type(axis) is int for axis in axes):
            return take(name, tuple(axes))
        case {"tensor": str(name), **others} if "order" not in others:
            return take(name, ())
        case {"float": str(digits)}:
            return struct.unpack(">d", bytes.fromhex(digits))[0]
        case {"complex": str(digits)}:
            return complex(*struct.unpack(">dd", bytes.fromhex(digits)))
        case {"numpy_scalar": [str(type_name), str(digits)]} if type_name in FROM_SAFETENSORS:
            (scalar,) = np.frombuffer(bytes.fromhex(digits), FROM_SAFETENSORS[type_name])
            return scalar
        case dict():
            return _decode_mapping(node, take, depth, limits)
    return node


def _decode_mapping(
    node: dict[str, object], take: _TensorNamed, depth: int, limits: _Limits
) -> object:
    tag, pairs = next(iter(node.items()), ("", None))
    if tag not in _MAPPING_TYPES or not isinstance(pairs, list):
        raise ValueError(f"it has a value of the unknown or malformed kind {tag[:40]!r}")
    limits.count(len(pairs), depth)
    mapping = _MAPPING_TYPES[tag]()
    for pair in pairs:
        if not isinstance(pair, list) or len(pair) != 2:
            raise ValueError("an item of a dict is not a key and a value")
        key, value = (_decode(part, take, depth + 1, limits) for part in pair)
        if type(key) not in _KEY_TYPES or key in mapping:
            raise ValueError("a key of a dict is repeated, or is not a string, a number or None")
        mapping[key] = value
    if "_metadata" in node and isinstance(mapping, OrderedDict):
        vars(mapping)["_metadata"] = _decode(node["_metadata"], take, depth + 1, limits)
    return mapping


def _leaves(tree: object, keys: Keys, limits: _Limits) -> Iterator[tuple[Keys, object]]:
    if not isinstance(tree, Mapping | list | tuple):
        yield keys, tree
        return
    limits.enter(tree, keys)
    for key, item in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
        yield from _leaves(item, (*keys, key), limits)
    limits.leave(tree)


def _is_flat(tree: Any) -> TypeGuard[Mapping[str, object]]:
    # PyTorch's `ParameterDict` has a mapping's methods, but not its class.
    return (
        hasattr(tree, "keys")
        and hasattr(tree, "items")
        and all(isinstance(name, str) and _is_tensor(value) for name, value in tree.items())
    )


def _is_tensor(value: Any) -> bool:
    if is_torch_tensor(value) or isinstance(value, np.ndarray | np.generic):
        return True
    if hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__"):
        return True
    try:
        memoryview(value).release()
    except TypeError:
        return False
    return True


def _joined(keys: Keys) -> str:
    return ".".join(map(str, keys)) if keys else "tensor"


def _describe(keys: Keys) -> str:
    return "tree" + "".join(f"[{key!r}]" for key in keys)


def _require_characters_in_limit(count: int) -> None:
    if count > _MAX_CHARACTERS:
        raise ValueError(
            f"the tree's keys and plain values take more than the limit of {_MAX_CHARACTERS} "
            "characters; store long data as tensors"
        )
