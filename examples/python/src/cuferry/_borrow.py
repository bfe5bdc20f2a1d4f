"""Borrows the tensors that the native module doesn't: any that has no DLPack exchange table."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from . import _native
from ._dlpack import borrow_dlpack, cuda_device_of
from ._dtypes import FLOAT4_PAIR, DType
from ._streams import Streams
from ._torch import is_torch_tensor
from ._view import View

# CUDA's handle of the legacy default stream. The protocols don't take zero for it.
_LEGACY_STREAM = 1
_NO_ORDERING = -1  # As DLPack's stream.


def borrow(tensor: Any, name: str, write: bool, streams: Streams) -> tuple[View, int]:
    """Returns a view and, for device memory, a stream that has the earlier work on it."""
    if is_torch_tensor(tensor):
        return _borrow_torch(tensor, name, write)
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(tensor, cupy.ndarray):
        return _borrow_cupy(tensor, name, write)
    # NumPy's own DLPack knows no bfloat16, and no stride that splits an element.
    if hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray | np.generic):
        device = cuda_device_of(tensor, name)
        stream = None if device is None else streams.on(device)
        return borrow_dlpack(tensor, name, write, stream, mutable=False), stream or 0
    if (interface := getattr(tensor, "__cuda_array_interface__", None)) is not None:
        return _borrow_cuda_array(tensor, interface, name)
    return _borrow_buffer(tensor, name), 0


def _borrow_torch(tensor: Any, name: str, write: bool) -> tuple[View, int]:
    """For the releases of PyTorch from before the exchange table."""
    # PyTorch's `__dlpack_device__` would ask CUDA whether a host tensor is pinned.
    device = None if tensor.is_cpu else cuda_device_of(tensor, name)
    if device is None:
        return borrow_dlpack(tensor.detach(), name, write, None, mutable=True), 0
    cuda = sys.modules["torch"].cuda
    with cuda.device(device):
        view = borrow_dlpack(tensor.detach(), name, write, _NO_ORDERING, mutable=True)
        return view, cuda.current_stream().cuda_stream


def _borrow_cupy(array: Any, name: str, write: bool) -> tuple[View, int]:
    # CuPy would round such strides down.
    if any(stride % array.itemsize for stride in array.strides):
        raise BufferError(f"{name} has byte strides {array.strides}, which split its elements")
    cuda = sys.modules["cupy"].cuda
    device = cuda_device_of(array, name)
    # CuPy gives the current device's stream, wherever the array is.
    with cuda.Device(device):
        stream = cuda.get_current_stream()
        view = borrow_dlpack(array, name, write, stream.ptr or _LEGACY_STREAM, mutable=True)
    # CuPy destroys a stream along with its object.
    view.owner, view.device = (view.owner, stream), device
    return view, stream.ptr


def _borrow_cuda_array(tensor: object, interface: Any, name: str) -> tuple[View, int]:
    if interface.get("mask") is not None:
        raise _masked_error(name)
    try:
        address, read_only = interface["data"]
        # NumPy checks the description and fills in the strides, without touching the memory.
        described = {key: interface[key] for key in ("shape", "typestr")}
        described |= {"version": 3, "data": (address or 1, read_only)}
        described["strides"] = interface.get("strides")
        array = np.asarray(SimpleNamespace(__array_interface__=described))
    except (KeyError, TypeError, ValueError) as error:
        raise BufferError(f"{name} has a malformed __cuda_array_interface__: {error!r}") from error
    _require_supported(array.dtype, name)
    view = View.of(array, name)
    view.owner = tensor
    stream = interface.get("stream") or 0
    if view.nbytes == 0:
        return view, 0
    if not address:
        raise BufferError(f"{name} has no memory of its own")
    view.device = _native.device_at(address)
    if view.device is None:
        # This is host memory that the GPU has mapped, which a copy doesn't order by any stream.
        _native.wait(stream)
    return view, 0 if stream == _LEGACY_STREAM else stream


def _borrow_buffer(tensor: Any, name: str) -> View:
    if isinstance(tensor, np.ma.MaskedArray):
        raise _masked_error(name)
    if isinstance(tensor, np.ndarray | np.generic):
        array = np.asarray(tensor)
    else:
        try:
            array = np.asarray(memoryview(tensor))
        except TypeError:
            raise TypeError(
                f"{name} is of type {type(tensor).__name__}, which speaks neither DLPack, "
                "the CUDA array interface nor the buffer protocol"
            ) from None
    _require_supported(array.dtype, name)
    view = View.of(array, name)
    view.writable &= not isinstance(tensor, np.generic)
    return view


def _require_supported(dtype: DType, name: str) -> None:
    # A record's gaps may be another view's fields, which a copy of its bytes would overwrite.
    if dtype.hasobject or (dtype.names is not None and dtype != FLOAT4_PAIR):
        raise TypeError(f"{name} has an unsupported dtype: {dtype}")


def _masked_error(name: str) -> TypeError:
    return TypeError(
        f"{name} is a masked array, whose mask would be lost; "
        "pass its data and its mask as two arrays"
    )
