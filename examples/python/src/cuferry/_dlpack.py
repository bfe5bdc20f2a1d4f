"""Borrows a tensor's memory through DLPack."""

from typing import Any

from . import _native
from ._dtypes import FROM_DLPACK
from ._view import View

# Values of DLDeviceType.
_HOST_TYPES = (1, 3)  # Ordinary and pinned.
_CUDA_TYPES = (2, 13)  # Device and managed.


def cuda_device_of(tensor: Any, name: str) -> int | None:
    """The GPU that holds a tensor, or None for host memory."""
    try:
        kind, device = tensor.__dlpack_device__()
    except Exception as error:
        error.add_note(f"while finding the device of {name}")
        raise
    if kind in _HOST_TYPES:
        return None
    if kind in _CUDA_TYPES:
        return int(device)
    raise BufferError(f"{name} is on neither the host nor a CUDA device, but DLPack's type {kind}")


def borrow_dlpack(
    tensor: Any, name: str, write: bool, device: int | None, stream: int | None, *, mutable: bool
) -> View:
    """Has `stream` follow the tensor's pending work.

    Before version 1, DLPack can't mark a tensor as read-only, and JAX exports its immutable arrays
    that way. So such a tensor is written only if its framework is known to be `mutable`.
    """
    try:
        capsule = _export(tensor, stream)
        info = _native.TensorInfo(capsule)
    except Exception as error:
        error.add_note(f"while exporting {name}")
        raise
    dtype = FROM_DLPACK.get((info.code, info.bits, info.lanes))
    if dtype is None:
        raise TypeError(
            f"{name} has an unsupported dtype: "
            f"DLPack's code {info.code}, with {info.lanes} x {info.bits} bits"
        )
    if write and info.read_only:
        raise ValueError(f"{name} is read-only")
    writable = not info.read_only and (info.versioned or mutable)
    if write and not writable:
        raise ValueError(
            f"{name} is read-only: {type(tensor).__name__} exports a DLPack older than 1.0, "
            "which can't grant writes"
        )
    shape, strides = tuple(info.shape), tuple(info.strides)
    view = View(name, (tensor, capsule), info.address, device, dtype, shape, strides, writable)
    if view.address == 0 and view.nbytes != 0:
        raise BufferError(f"{name} has no memory of its own")
    return view


def _export(tensor: Any, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        # That is how the protocol has an older producer refuse `max_version`.
        return tensor.__dlpack__(stream=stream)
