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
from ._dtypes import NARROW_BITS
from ._header import build_header, read_header
from ._move import move, packed_like
from ._narrow import pack, unpack
from ._shared_destinations import not_covered, overlapping_names, require_agreement, without_tied
from ._stored import Stored, dtype_of, require_fit
from ._torch import is_torch_tensor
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
    straight to the file, and the others through a packed copy on the host. A writable tensor with
    several names is stored once, under the first, and `load` finds it under all of them.
    """
    path = os.fspath(path)
    if b"\0" in os.fsencode(path):
        raise ValueError(f"the path {path!r} has a null byte")
    items = list(tensors.items())
    # Hugging Face's loaders ask which framework's tensors a file holds.
    defaults = {"format": "pt"} if any(is_torch_tensor(tensor) for _, tensor in items) else {}
    with Call() as call:
        views = {name: call.source(tensor, f"tensor {name!r}") for name, tensor in items}
        header, offsets = build_header(views, {**defaults, **(metadata or {})})
        call.wait()
        placed = [(_as_in_file(call, views[name]), offset) for name, offset in offsets.items()]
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

    The file may hold more than `tensors`, and it may lack a name whose memory another name fills.
    Raises `KeyError` if it lacks any other. Raises `ValueError` if it is malformed, or has
    different values for tensors that share memory, and otherwise as `copy` does. Nothing is written
    then.
    """
    # One descriptor serves the header and the data, in case the file is replaced meanwhile.
    with open(os.fspath(path), "rb") as file:
        stored = read_header(file)
        if tensors is not None:
            _fill(file, stored, dict(tensors))
            return None
        arrays = {
            name: empty(entry.shape, dtype_of(f"{name!r} in {file.name!r}", entry))
            for name, entry in stored.items()
        }
        _fill(file, stored, arrays)
        return arrays


def _as_in_file(call: Call, view: View) -> View:
    """The view itself if its bytes are laid out as in a file, or else a host copy that is."""
    if view.dtype in NARROW_BITS:
        # Only NumPy's arrays have these dtypes, so the memory is the host's.
        return View.of(pack(view.raw(), NARROW_BITS[view.dtype]))
    if view.is_contiguous():
        return view
    packed = packed_like(view)
    move([(view, packed)], call.streams)
    return packed


def _fill(file: BinaryIO, stored: Mapping[str, Stored], tensors: Mapping[str, object]) -> None:
    with Call() as call:
        views = _views_to_fill(call, file, stored, tensors)
        stream = _stream_for(call, views.values())
        # Views that partly overlap are read to the host first, to see whether their entries agree.
        overlapping = {name: views.pop(name) for name in overlapping_names(views)}
        staged = {name: packed_like(view) for name, view in overlapping.items()}
        if staged:
            _read(call, file, stored, staged, stream)
        pairs = list(zip(staged.values(), overlapping.values(), strict=True))
        require_agreement(file, pairs)
        call.wait()
        _read(call, file, stored, views, stream)
        # The destinations of one batch may not overlap.
        for pair in pairs:
            move([pair], call.streams)


def _views_to_fill(
    call: Call, file: BinaryIO, stored: Mapping[str, Stored], tensors: Mapping[str, object]
) -> dict[str, View]:
    """Checks `tensors` against the file, and leaves out each name that another name fills."""
    present: dict[str, View] = {}
    absent: dict[str, View] = {}
    for name, tensor in tensors.items():
        view = call.destination(tensor, f"destination {name!r}")
        (present if name in stored else absent)[name] = view
    if absent and (missing := not_covered(absent, present)):
        raise KeyError(f"{file.name!r} has no tensor named {', '.join(map(repr, missing))}")
    for name, view in present.items():
        require_fit(f"{name!r} in {file.name!r}", stored[name], view)
    return without_tied(file, stored, present)


def _read(
    call: Call, file: BinaryIO, stored: Mapping[str, Stored], views: Mapping[str, View], stream: int
) -> None:
    """Fills views that are apart from each other with the entries of their names."""
    targets = {name: _read_target(view, stored[name]) for name, view in views.items()}
    placed = [(target, stored[name].offset) for name, target in targets.items()]
    # This lets cuferry read what isn't cached by direct I/O, where the file system has that.
    with contextlib.suppress(OSError):
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
    with _naming(file.name):
        _native.read_file(file.fileno(), _entries(placed), stream)
    for target, view in zip(targets.values(), views.values(), strict=True):
        if view.dtype in NARROW_BITS:
            elements = unpack(target.raw(), NARROW_BITS[view.dtype]).reshape(view.shape)
            move([(View.of(elements), view)], call.streams)
        elif target is not view:
            move([(target, view)], call.streams)


def _read_target(view: View, entry: Stored) -> View:
    """The view itself if its bytes are laid out as in a file, or else host memory that is."""
    if view.dtype in NARROW_BITS:
        return View.of(empty((entry.nbytes,), np.dtype(np.uint8)))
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
