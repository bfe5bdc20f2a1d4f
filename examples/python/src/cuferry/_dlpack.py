"""Borrows a tensor's memory through `__dlpack__`."""

from typing import Any

from . import _native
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
    tensor: Any, name: str, write: bool, stream: int | None, *, mutable: bool
) -> View:
    """Has `stream` follow the tensor's pending work.

    Before version 1, DLPack can't mark a tensor as read-only, and JAX exports its immutable arrays
    that way. So such a tensor is written only if its framework is known to be `mutable`.
    """
    try:
        view, versioned = _native.read_capsule(tensor, _export(tensor, stream), name)
    except Exception as error:
        error.add_note(f"while exporting {name}")
        raise
    if not versioned:
        view.writable = mutable
        if write and not mutable:
            raise ValueError(
                f"{name} is read-only: {type(tensor).__name__} exports a DLPack older than 1.0, "
                "which can't grant writes"
            )
    return view


def _export(tensor: Any, stream: int | None) -> object:
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        # That is how the protocol has an older producer refuse `max_version`.
        return tensor.__dlpack__(stream=stream)
