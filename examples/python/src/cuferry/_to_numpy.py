"""Copies into new NumPy arrays."""

from collections.abc import Mapping
from typing import Any, TypeVar, overload

from numpy.typing import NDArray

from ._call import Call
from ._move import move
from ._view import View, empty

_Key = TypeVar("_Key")


# A tensor has no type narrower than `object`, so the last form overlaps the others.
@overload
def to_numpy(tensors: Mapping[_Key, object]) -> dict[_Key, NDArray[Any]]: ...  # type: ignore[overload-overlap]
@overload
def to_numpy(tensors: list[Any] | tuple[object, ...]) -> list[NDArray[Any]]: ...  # type: ignore[overload-overlap]
@overload
def to_numpy(tensors: object) -> NDArray[Any]: ...
def to_numpy(tensors: object) -> object:
    """Copies a tensor into a new row-major array, or a mapping, list or tuple of them in one batch.

    Each array has memory of its own, so keeping one keeps no other alive. bfloat16 and float8
    arrays have the dtypes of `ml_dtypes`.
    """
    if isinstance(tensors, Mapping):
        items = list(tensors.items())
        arrays = _to_arrays([(f"tensor {key!r}", tensor) for key, tensor in items])
        return {key: array for (key, _), array in zip(items, arrays, strict=True)}
    if isinstance(tensors, list | tuple):
        return _to_arrays([(f"tensor {i}", tensor) for i, tensor in enumerate(tensors)])
    return _to_arrays([("the tensor", tensors)])[0]


def _to_arrays(named: list[tuple[str, object]]) -> list[NDArray[Any]]:
    with Call() as call:
        sources = [call.source(tensor, name) for name, tensor in named]
        arrays = [empty(src.shape, src.dtype) for src in sources]
        call.wait()
        move(zip(sources, map(View.of, arrays), strict=True), call.streams)
    return arrays
