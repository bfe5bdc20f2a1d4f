"""The public calls that write a safetensors file."""

import contextlib
import ctypes
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._call import Call
from ._change_watch import ChangeWatch
from ._dtypes import NARROW_BITS
from ._fill import device_for
from ._header import build_header, given_metadata
from ._move import move, packed_like
from ._narrow import pack
from ._paths import FilePath, checked_path, naming
from ._pending_saves import note_save
from ._progress import Report, reporting
from ._torch import is_torch_tensor
from ._tree import flatten
from ._view import View

# Contiguous views, each with its offset in the file.
_Placed = list[tuple[View, int]]


class _FrameworkGpu(NamedTuple):
    """A framework and a GPU, which together have one current stream."""

    framework: str  # The name of its module.
    device: int


def save(
    path: FilePath,
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    sync: bool = True,
    progress: bool | Report | None = False,
) -> None:
    """Writes a safetensors file, which replaces the old one all at once or not at all.

    `tensors` is a tree: nested dicts, lists and tuples of tensors, numbers, strings and None. A
    writable tensor that it has several times is stored once. With `sync`, the call returns once the
    file would survive a power failure. `progress` is True for a bar, or a function of the bytes
    that are done and their total.

    Raises `RuntimeError` if it finds that a PyTorch tensor was changed meanwhile. The old file is
    kept then, as it is after Ctrl-C or an exception from `progress`.
    """
    path = checked_path(path)
    named, metadata = _contents(tensors, metadata)
    watch = ChangeWatch(named)
    with reporting(progress, path) as report, Call() as call:
        views = {name: call.source(tensor, f"tensor {name!r}") for name, tensor in named.items()}
        header, offsets = build_header(views, metadata)
        call.wait()
        watch.take_checksums()
        placed = [(_as_in_file(call, views[name]), offset) for name, offset in offsets.items()]
        placed.append(_place_header(header))

        # The last report comes after every byte has been read, and before the file is replaced.
        def check_and_report(done: int, total: int) -> None:
            if report is not None:
                report(done, total)
            watch.check_versions()
            if done == total:
                watch.check_checksums()

        stream = call.streams.on(device_for(views.values()))
        with naming(path):
            _native.write_file(path, _entries(placed), sync, stream, check_and_report)


def save_async(
    path: FilePath,
    tensors: object,
    *,
    metadata: Mapping[str, str] | None = None,
    sync: bool = True,
) -> _native.Transfer:
    """Starts a `save`, and returns a `Transfer` that is done when the file is safe.

    The file gets the values that the tensors have at this point of the current stream, and the
    program may go on to change them. PyTorch's or CuPy's tensors on one GPU are read in the order
    of that stream, and all others are copied before the call returns. A save finishes even if its
    handle is dropped or the interpreter exits.
    """
    path = checked_path(path)
    named, metadata = _contents(tensors, metadata)
    gpus = {name: gpu for name, tensor in named.items() if (gpu := _gpu_of(tensor))}
    gpu = next(iter(gpus.values()), None)
    in_stream_order = {name for name in gpus if gpus[name] == gpu}
    # Only `call` is waited for, since waiting for the other would drain the current stream.
    with Call() as ordered, Call() as call:
        views = {
            name: (ordered if name in in_stream_order else call).source(tensor, f"tensor {name!r}")
            for name, tensor in named.items()
        }
        header, offsets = build_header(views, metadata)
        call.wait()
        placed = [_place_header(header)]
        others: _Placed = []
        for name, offset in offsets.items():
            view = views[name]
            if name not in in_stream_order:
                others.append((view, offset))
            elif view.is_contiguous():
                placed.append((view, offset))
            else:
                # PyTorch packs it on the GPU, since packing it on the host would have to wait.
                placed.append((ordered.source(named[name].detach().contiguous(), name), offset))
        placed += _private_copies(call, others)

        device = device_for(views.values()) if gpu is None else gpu.device
        note_save(device)
        with naming(path), _stream_of(gpu, call, device) as stream:
            return _native.write_file_async(path, _entries(placed), sync, stream, placed)


def _contents(
    tree: object, metadata: Mapping[str, str] | None
) -> tuple[dict[str, Any], dict[str, str]]:
    """The tensors by name, and the file's metadata apart from the ties."""
    if not all(isinstance(text, str) for item in (metadata or {}).items() for text in item):
        raise TypeError("the metadata must map strings to strings")
    named, structure = flatten(tree)
    # Hugging Face's loaders ask which framework's tensors a file holds.
    defaults = {"format": "pt"} if any(map(is_torch_tensor, named.values())) else {}
    # Metadata that was taken from another file may hold that file's ties and structure.
    return named, defaults | given_metadata(metadata or {}) | structure


def _gpu_of(tensor: Any) -> _FrameworkGpu | None:
    """Where a tensor is, if a save can read it in the order of its framework's current stream."""
    if is_torch_tensor(tensor):
        return _FrameworkGpu("torch", tensor.get_device()) if tensor.is_cuda else None
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(tensor, cupy.ndarray) and tensor.flags.c_contiguous:
        return _FrameworkGpu("cupy", tensor.device.id)
    return None


@contextlib.contextmanager
def _stream_of(gpu: _FrameworkGpu | None, call: Call, device: int) -> Iterator[int]:
    """Gives the framework's current stream, or one of the call's own if there is no framework."""
    if gpu is None:
        yield call.streams.on(device)
        return
    cuda = sys.modules[gpu.framework].cuda
    if gpu.framework == "torch":
        with cuda.device(device):
            yield cuda.current_stream().cuda_stream
    else:
        with cuda.Device(device):
            yield cuda.get_current_stream().ptr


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


def _private_copies(call: Call, placed: _Placed) -> _Placed:
    """Copies views to new host memory, laid out as in a file.

    cuferry would read host memory only when the stream gets there. By then the program may have
    changed it, as an optimizer does with its counts of steps.
    """
    copies: _Placed = []
    downloads = []
    for view, offset in placed:
        copy = _as_in_file(call, view)
        if copy is view and view.device is not None:
            copy = packed_like(view)
            downloads.append((view, copy))
        elif copy is view:
            copy = packed_like(view)
            ctypes.memmove(copy.address, view.address, view.nbytes)
        copies.append((copy, offset))
    move(downloads, call.streams)
    return copies


def _place_header(header: bytes) -> tuple[View, int]:
    return View.of(np.frombuffer(header, np.uint8)), 0


def _entries(placed: Iterable[tuple[View, int]]) -> list[tuple[int, int, int]]:
    return [(view.address, offset, nbytes) for view, offset in placed if (nbytes := view.nbytes)]
