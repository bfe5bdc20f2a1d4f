"""The public calls on safetensors files."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._call import Call
from ._checks import require_apart, require_match
from ._header import Stored, build_header, read_header
from ._move import move, packed_like
from ._view import View, empty

FilePath = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def save(
    path: FilePath,
    tensors: Mapping[str, object],
    *,
    metadata: Mapping[str, str] | None = None,
    sync: bool = True,
) -> None:
    """Writes a safetensors file, which replaces the old one all at once or not at all.

    With `sync`, it returns once the file would survive a power failure. Contiguous tensors go
    straight to the file, and the others through a packed copy on the host.
    """
    path = os.fspath(path)
    if b"\0" in os.fsencode(path):
        raise ValueError(f"the path {path!r} has a null byte")
    items = list(tensors.items())
    with Call() as call:
        views = {name: call.source(tensor, f"tensor {name!r}") for name, tensor in items}
        header, offsets = build_header(views, metadata)
        placed = [(_contiguous_stand_in(view), offsets[name]) for name, view in views.items()]
        call.wait()
        pairs = zip(views.values(), (packed for packed, _ in placed), strict=True)
        move(((view, packed) for view, packed in pairs if packed is not view), call.streams)
        placed.append((View.of(np.frombuffer(header, np.uint8)), 0))
        with _naming(path):
            _native.write_file(path, _entries(placed), sync, _stream_for(call, views.values()))


@overload
def load(path: FilePath) -> dict[str, NDArray[Any]]: ...
@overload
def load(path: FilePath, tensors: Mapping[str, object]) -> None: ...
def load(
    path: FilePath, tensors: Mapping[str, object] | None = None
) -> dict[str, NDArray[Any]] | None:
    """Fills `tensors` by name from a safetensors file, or else returns all of it as new arrays.

    The file may hold more than `tensors`. Raises `KeyError` if it lacks one, `ValueError` if it is
    malformed, and otherwise as `copy` does. Nothing is written then.
    """
    # One descriptor serves the header and the data, in case the file is replaced meanwhile.
    with open(os.fspath(path), "rb") as file:
        stored = read_header(file)
        if tensors is not None:
            _fill(file, stored, dict(tensors))
            return None
        arrays = {name: empty(each.shape, each.dtype) for name, each in stored.items()}
        _fill(file, stored, arrays)
        return arrays


def _fill(file: BinaryIO, stored: Mapping[str, Stored], tensors: Mapping[str, object]) -> None:
    if missing := [name for name in tensors if name not in stored]:
        raise KeyError(f"{file.name!r} has no tensor named {', '.join(map(repr, missing))}")
    with Call() as call:
        # Tied weights are one tensor under several names. The last name fills it.
        by_memory: dict[object, tuple[View, int]] = {}
        for name, tensor in tensors.items():
            view = call.destination(tensor, f"destination {name!r}")
            dtype, shape, offset, _ = stored[name]
            require_match(f"{name!r} in {file.name!r}", shape, dtype, view)
            by_memory[view.address, view.dtype, view.shape, view.strides] = (view, offset)
        views = [view for view, _ in by_memory.values()]
        require_apart([], views)
        placed = [(_contiguous_stand_in(view), offset) for view, offset in by_memory.values()]
        call.wait()
        # This lets cuferry read what isn't cached by direct I/O, where the file system has that.
        with contextlib.suppress(OSError):
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
        with _naming(file.name):
            _native.read_file(file.fileno(), _entries(placed), _stream_for(call, views))
        pairs = zip((packed for packed, _ in placed), views, strict=True)
        move(((packed, view) for packed, view in pairs if packed is not view), call.streams)


def _contiguous_stand_in(view: View) -> View:
    return view if view.is_contiguous() else packed_like(view)


def _entries(placed: Iterable[tuple[View, int]]) -> list[tuple[int, int, int]]:
    return [(view.address, offset, view.nbytes) for view, offset in placed if view.nbytes]


def _stream_for(call: Call, views: Iterable[View]) -> int:
    device = next((view.device for view in views if view.device is not None), None)
    return call.streams.on(_native.current_device() if device is None else device)


@contextlib.contextmanager
def _naming(path: str | bytes) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        error.filename = path
        raise
