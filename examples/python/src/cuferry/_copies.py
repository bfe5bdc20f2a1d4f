"""The public copies."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, overload

from numpy.typing import NDArray

from ._call import Call
from ._checks import require_apart, require_match
from ._move import move
from ._view import View, empty

_Key = TypeVar("_Key")


def copy(src: object, dst: object) -> None:
    """Copies `src` into `dst`. Each may be on the host or a GPU, and have any strides.

    Raises `ValueError` if the shapes differ, `dst` is read-only or the two overlap, and `TypeError`
    if the dtypes differ. Nothing is written then.
    """
    with Call() as call:
        _copy(call, [(call.source(src, "the source"), call.destination(dst, "the destination"))])


def copy_batch(pairs: Iterable[tuple[object, object]]) -> None:
    """Does a `copy` for each `(src, dst)`, in no particular order and much faster than a loop.

    Raises as `copy` does, and also if one pair writes what another reads or writes. The error names
    the pair, and no pair is written.
    """
    # A generator may enqueue work on a tensor that it has yielded already.
    listed = list(pairs)
    with Call() as call:
        views = [
            (call.source(src, f"source {i}"), call.destination(dst, f"destination {i}"))
            for i, (src, dst) in enumerate(listed)
        ]
        _copy(call, views)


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


def _copy(call: Call, pairs: list[tuple[View, View]]) -> None:
    for src, dst in pairs:
        require_match(src.name, src.shape, src.dtype, dst)
    require_apart((src for src, _ in pairs), (dst for _, dst in pairs))
    call.wait()
    move(pairs, call.streams)


def _to_arrays(named: list[tuple[str, object]]) -> list[NDArray[Any]]:
    with Call() as call:
        sources = [call.source(tensor, name) for name, tensor in named]
        arrays = [empty(src.shape, src.dtype) for src in sources]
        call.wait()
        move(zip(sources, map(View.of, arrays), strict=True), call.streams)
    return arrays
