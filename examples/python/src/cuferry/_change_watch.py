"""Notices when PyTorch tensors are changed while a blocking save reads them."""

import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._torch import is_torch_tensor
from ._view import View

# A checksum is the sum of each column, when the memory is read as rows of this many integers. The
# number is prime, so that equal changes to a tensor's rows spread out instead of cancelling.
_COLUMNS = 127


class ChangeWatch:
    """Watches each tensor's version counter, and a checksum of all its bytes.

    The counter misses writes through `.data`, by fused optimizers and by CUDA graphs.
    """

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._tensors = {name: each for name, each in tensors.items() if is_torch_tensor(each)}
        self._versions = {
            name: each._version for name, each in self._tensors.items() if not each.is_inference()
        }
        self._memories: dict[str, _Memory] = {}
        self._first_checksums: dict[str, bytes] = {}

    def take_checksums(self) -> None:
        """Call this once earlier work on the tensors has ended."""
        self._memories = {
            name: _Memory(each) for name, each in self._tensors.items() if each.numel()
        }
        self._first_checksums = self._checksums()

    def check_versions(self) -> None:
        for name, version in self._versions.items():
            if self._tensors[name]._version != version:
                raise _changed(name)

    def check_checksums(self) -> None:
        for name, checksum in self._checksums().items():
            if checksum != self._first_checksums[name]:
                raise _changed(name)

    def _checksums(self) -> dict[str, bytes]:
        checksums: dict[str, bytes] = {}
        by_gpu: defaultdict[object, dict[str, _Memory]] = defaultdict(dict)
        for name, memory in self._memories.items():
            if memory.has_moved():
                raise _changed(name)
            if _is_on_gpu(memory.storage):
                by_gpu[memory.storage.device][name] = memory
            else:
                checksums[name] = memory.checksum_by_numpy()
        for memories in by_gpu.values():
            checksums |= _checksums_by_torch(memories)
        return checksums


class _Memory:
    """The bytes of a tensor's storage, from its first element to the end of its last one."""

    def __init__(self, tensor: Any) -> None:
        self.storage = tensor.untyped_storage()
        self._base: int = self.storage.data_ptr()
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((extent - 1) * stride for extent, stride in axes)
        self._offset: int = tensor.storage_offset() * tensor.element_size()
        self._nbytes: int = span * tensor.element_size()

    def has_moved(self) -> bool:
        """Resizing a storage frees its memory, even while others hold the storage."""
        return bool(self.storage.data_ptr() != self._base)

    def checksum_by_numpy(self) -> bytes:
        """PyTorch's threads for host tensors can hang in a forked child."""
        byte, address = np.dtype(np.uint8), self._base + self._offset
        view = View("a tensor", self.storage, address, None, byte, (self._nbytes,), (1,), False)
        head, rows, tail = self._split(view.raw().view(byte), 8)
        sums = rows.view(np.uint64).reshape(-1, _COLUMNS).sum(axis=0)
        return bytes(head.tobytes() + sums.tobytes() + tail.tobytes())

    def checksum_parts_by_torch(self) -> list[Any]:
        """Returns tensors of bytes on the storage's device, without waiting for it."""
        torch = sys.modules["torch"]
        data = torch.empty(0, dtype=torch.uint8, device=self.storage.device)
        data.set_(self.storage, self._offset, (self._nbytes,), (1,))
        # A storage from another framework may start anywhere, and a GPU reads only aligned words.
        word_bytes = math.gcd(self._base, 8)
        word = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[word_bytes]
        head, rows, tail = self._split(data, word_bytes)
        if rows.numel() == 0:
            return [data]
        # For a sum of any other dtype, PyTorch would first convert the whole tensor.
        sums = rows.view(word).view(-1, _COLUMNS).sum(dim=0, dtype=word)
        return [head, sums.view(torch.uint8), tail]

    def _split(self, data: Any, word_bytes: int) -> tuple[Any, Any, Any]:
        """Returns the bytes before the first aligned word, those of whole rows, and the rest."""
        start = min(-self._offset % word_bytes, self._nbytes)
        end = self._nbytes - (self._nbytes - start) % (_COLUMNS * word_bytes)
        return data[:start], data[start:end], data[end:]


def _is_on_gpu(storage: Any) -> bool:
    return bool(storage.device.type == "cuda")


def _checksums_by_torch(memories: Mapping[str, _Memory]) -> dict[str, bytes]:
    """Computes them on the current stream of the memories' GPU, and waits for that once."""
    parts = {name: memory.checksum_parts_by_torch() for name, memory in memories.items()}
    joined = sys.modules["torch"].cat([part for each in parts.values() for part in each])
    values = joined.cpu().numpy()
    checksums, end = {}, 0
    for name, each in parts.items():
        start, end = end, end + sum(part.numel() for part in each)
        checksums[name] = values[start:end].tobytes()
    return checksums


def _changed(name: str) -> RuntimeError:
    return RuntimeError(
        f"tensor {name!r} was changed while it was being saved, so the old file was kept; "
        "use save_async to go on training during a save"
    )
