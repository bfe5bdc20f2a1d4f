"""Notices when PyTorch tensors are changed while a blocking save reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._call import Call
from ._move import move
from ._torch import is_torch_tensor
from ._view import View

_SAMPLE_BYTES = 256
_BYTE = np.dtype(np.uint8)


class ChangeWatch:
    """Watches each tensor's version counter, and a sample of its bytes.

    The counter misses writes through `.data`, by fused optimizers and by CUDA graphs. A training
    step changes nearly every weight, so the samples catch those.
    """

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = {name: each for name, each in tensors.items() if is_torch_tensor(each)}
        self._versions = {
            name: each._version for name, each in self._tensors.items() if not each.is_inference()
        }
        self._samples: dict[str, View] = {}
        self._first_values = np.empty((0, _SAMPLE_BYTES), _BYTE)

    def take_samples(self, views: Mapping[str, View]) -> None:
        """Call this once earlier work on the tensors has ended."""
        self._samples = {
            name: _middle_of(view)
            for name, view in views.items()
            if name in self._tensors and view.nbytes and view.has_no_gaps()
        }
        self._first_values = self._read_samples()

    def check_versions(self) -> None:
        for name, version in self._versions.items():
            if self._tensors[name]._version != version:
                raise _changed(name)

    def check_samples(self) -> None:
        differs = (self._read_samples() != self._first_values).any(axis=1)
        if differs.any():
            raise _changed(list(self._samples)[differs.argmax()])

    def _read_samples(self) -> np.ndarray[Any, Any]:
        values = np.zeros((len(self._samples), _SAMPLE_BYTES), _BYTE)
        start = values.ctypes.data
        pairs = [
            (sample, _bytes_at(values, start + i * _SAMPLE_BYTES, None, sample.nbytes))
            for i, sample in enumerate(self._samples.values())
        ]
        with Call() as call:
            move(pairs, call.streams)
        return values


def _middle_of(view: View) -> View:
    nbytes = min(view.nbytes, _SAMPLE_BYTES)
    return _bytes_at(view.owner, view.address + (view.nbytes - nbytes) // 2, view.device, nbytes)


def _bytes_at(owner: object, address: int, device: int | None, nbytes: int) -> View:
    return View("a sample", owner, address, device, _BYTE, (nbytes,), (1,), True)


def _changed(name: str) -> RuntimeError:
    return RuntimeError(
        f"tensor {name!r} was changed while it was being saved, so the old file was kept; "
        "use save_async to go on training during a save"
    )
