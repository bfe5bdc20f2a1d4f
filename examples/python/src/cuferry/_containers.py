"""Walks nested containers, and rebuilds them with other leaves."""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any


def is_container(value: object) -> bool:
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return is_record or isinstance(value, Mapping | list | tuple)


def map_leaves(
    function: Callable[[Any], Any],
    value: Any,
    is_leaf: Callable[[object], bool],
    enclosing: tuple[int, ...] = (),
) -> Any:
    """Returns containers of the same types, with `function(leaf)` in place of each leaf.

    Anything that is neither a leaf nor a container is kept. `enclosing` has the ids of the
    containers around `value`.
    """
    if is_leaf(value):
        return function(value)
    if not is_container(value):
        return value
    if id(value) in enclosing:
        raise ValueError(f"a {type(value).__name__} contains itself")
    inside = (*enclosing, id(value))

    def mapped(item: object) -> Any:
        return map_leaves(function, item, is_leaf, inside)

    kind: Any = type(value)
    if isinstance(value, tuple):
        items = [mapped(item) for item in value]
        return kind(*items) if hasattr(value, "_fields") else kind(items)
    if isinstance(value, Mapping) and not isinstance(value, dict | UserDict):
        return kind({key: mapped(item) for key, item in value.items()})
    # A copy keeps what else the container has, such as the metadata of a state dict.
    result = copy.copy(value)
    if isinstance(value, list):
        result[:] = [mapped(item) for item in value]
    elif isinstance(value, Mapping):
        for key, item in value.items():
            result[key] = mapped(item)
    else:
        for field in dataclasses.fields(value):
            # The dataclass may be frozen.
            object.__setattr__(result, field.name, mapped(getattr(value, field.name)))
    return result
