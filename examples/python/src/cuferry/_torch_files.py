"""What it takes to read a file's entries into PyTorch tensors that this package allocates."""

import sys
from typing import Any

from . import _native
from ._checkpoint import Checkpoint
from ._stored import dtype_of, stored_bytes
from ._streams import Streams

# PyTorch's dtype for each of a file's types that has been asked for. NumPy is slow to name a dtype.
_torch_dtypes: dict[str, Any] = {}


def torch_device(device: object) -> Any:
    """The `torch.device` for a load's `device` argument, with a number if it is a GPU."""
    try:
        import torch
    except ModuleNotFoundError as error:
        error.add_note("load(path, device=...) makes PyTorch tensors; load(path) makes NumPy's")
        raise
    asked: Any = device
    found = torch.device(asked)
    if found.type == "cuda" and found.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    if found.type not in ("cpu", "cuda"):
        raise ValueError(f"the device must be the CPU or a CUDA GPU, but is {found}")
    return found


def torch_layout(checkpoint: Checkpoint, name: str) -> tuple[tuple[int, ...], Any]:
    """The shape and the dtype of the PyTorch tensor that has an entry's bytes."""
    entry = checkpoint.entries[name]
    if entry.type_name not in _torch_dtypes:
        numpy_name = dtype_of(checkpoint.describe(name), entry).name
        torch_name = "float4_e2m1fn_x2" if entry.type_name == "F4" else numpy_name
        if not hasattr(sys.modules["torch"], torch_name):
            raise TypeError(
                f"{checkpoint.describe(name)} has the dtype {entry.type_name}, which PyTorch lacks"
            )
        _torch_dtypes[entry.type_name] = getattr(sys.modules["torch"], torch_name)
    shape = entry.shape
    if entry.type_name == "F4":
        row = f"a row of {checkpoint.describe(name)}"
        shape = (*shape[:-1], stored_bytes(row, shape[-1:], dtype_of(row, entry)))
    return shape, _torch_dtypes[entry.type_name]


def stream_after_torch(device: Any, streams: Streams) -> int:
    """A stream on which the tensors that this thread has just allocated on `device` may be filled.

    PyTorch hands out memory that earlier work on its current stream may still be using, so this
    waits for that work.
    """
    if device.type == "cpu":
        return streams.on(_native.current_device())
    sys.modules["torch"].cuda.current_stream(device).synchronize()
    return streams.on(device.index)
