"""What a call holds while it runs."""

import sys
from typing import Any, Self

import numpy as np

from ._checks import require_distinct_elements
from ._dlpack import borrow_dlpack, cuda_device_of
from ._dtypes import FLOAT4_PAIR
from ._streams import Streams
from ._torch import TorchTensors, is_torch_tensor
from ._view import View


class Call:
    """Borrows tensors from their frameworks. Their bytes may be touched only after `wait`."""

    def __init__(self) -> None:
        self.streams = Streams()
        self._torch = TorchTensors()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.streams.release()
        else:
            self.streams.abandon()

    def source(self, tensor: object, name: str) -> View:
        return self._borrow(tensor, name, write=False)

    def destination(self, tensor: object, name: str) -> View:
        view = self._borrow(tensor, name, write=True)
        require_distinct_elements(view)
        return view

    def wait(self) -> None:
        """Waits for earlier work on every tensor. Call it once all the checks have passed."""
        self.streams.wait()
        self._torch.wait()
        self._torch.mark_written()

    def _borrow(self, tensor: Any, name: str, write: bool) -> View:
        if is_torch_tensor(tensor):
            return self._torch.borrow(tensor, name, write)
        # NumPy's own DLPack knows no bfloat16, and no stride that splits an element.
        if isinstance(tensor, np.ndarray | np.generic) or not hasattr(tensor, "__dlpack__"):
            if is_torch_tensor(owner := _owner_of(tensor)):
                self._torch.follow_if_pinned(owner)
            return _borrow_buffer(tensor, name, write)
        device = cuda_device_of(tensor, name)
        stream = None if device is None else self.streams.on(device)
        cupy = sys.modules.get("cupy")
        if cupy is None or not isinstance(tensor, cupy.ndarray):
            return borrow_dlpack(tensor, name, write, device, stream, mutable=False)
        # CuPy would round such strides down.
        if any(stride % tensor.itemsize for stride in tensor.strides):
            raise BufferError(f"{name} has byte strides {tensor.strides}, which split its elements")
        # CuPy orders after the current device's stream, wherever the array is.
        with cupy.cuda.Device(device):
            return borrow_dlpack(tensor, name, write, device, stream, mutable=True)


def _owner_of(buffer: object) -> object:
    """The object whose memory an array or a memoryview shows, or None if that is its own."""
    while isinstance(buffer, np.ndarray | memoryview):
        buffer = buffer.obj if isinstance(buffer, memoryview) else buffer.base
    return buffer


def _borrow_buffer(tensor: Any, name: str, write: bool) -> View:
    if isinstance(tensor, np.ma.MaskedArray):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost; "
            "pass its data and its mask as two arrays"
        )
    if isinstance(tensor, np.ndarray | np.generic):
        array = np.asarray(tensor)
    else:
        try:
            array = np.asarray(memoryview(tensor))
        except TypeError:
            raise TypeError(
                f"{name} is of type {type(tensor).__name__}, "
                "which speaks neither DLPack nor the buffer protocol"
            ) from None
    # A record's gaps may be another view's fields, which a copy of its bytes would overwrite.
    if array.dtype.hasobject or (array.dtype.names is not None and array.dtype != FLOAT4_PAIR):
        raise TypeError(f"{name} has an unsupported dtype: {array.dtype}")
    view = View.of(array, name)
    if write and (isinstance(tensor, np.generic) or not view.writable):
        raise ValueError(f"{name} is read-only")
    return view
