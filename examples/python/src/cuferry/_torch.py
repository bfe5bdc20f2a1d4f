"""What PyTorch's tensors need beyond DLPack."""

import sys
from typing import Any

from ._dlpack import borrow_dlpack, cuda_device_of
from ._view import View

_NO_ORDERING = -1  # As DLPack's stream.


def is_torch_tensor(tensor: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


class TorchTensors:
    """One call's tensors from PyTorch.

    DLPack would order each device tensor with an event of its own, and a pinned one not at all,
    although a `non_blocking` copy may be using it. So this waits for each current stream, once.
    """

    def __init__(self) -> None:
        self._devices: set[int] = set()
        self._has_pinned = False
        self._destinations: list[object] = []

    def borrow(self, tensor: Any, name: str, write: bool) -> View:
        torch = sys.modules["torch"]
        if write:
            self._destinations.append(tensor)
        if tensor.requires_grad:
            tensor = tensor.detach()
        # These bits change the values but not the memory, and DLPack would drop the second.
        if tensor.is_conj() or tensor.is_neg():
            if write:
                raise ValueError(f"{name} is a conjugated or negated view; pass its base instead")
            tensor = tensor.resolve_conj().resolve_neg()
        # PyTorch's `__dlpack_device__` would ask CUDA whether a host tensor is pinned.
        device = None if tensor.is_cpu else cuda_device_of(tensor, name)
        if device is None:
            view = borrow_dlpack(tensor, name, write, None, None, mutable=True)
            self.follow_if_pinned(tensor)
            return view
        self._devices.add(device)
        with torch.cuda.device(device):
            return borrow_dlpack(tensor, name, write, device, _NO_ORDERING, mutable=True)

    def follow_if_pinned(self, host_tensor: Any) -> None:
        """Makes `wait` cover the `non_blocking` copies that may be using a host tensor."""
        # No copy is pending before PyTorch starts CUDA, or in a child forked afterwards. In such a
        # child, asking whether the tensor is pinned can fail.
        if not self._has_pinned and sys.modules["torch"].cuda.is_initialized():
            self._has_pinned = host_tensor.is_pinned()

    def wait(self) -> None:
        if self._has_pinned:
            self._devices.update(_devices_in_use())
        for device in self._devices:
            sys.modules["torch"].cuda.current_stream(device).synchronize()

    def mark_written(self) -> None:
        """Lets autograd notice if a backward pass needed the old values."""
        for tensor in self._destinations:
            sys.modules["torch"].autograd.graph.increment_version(tensor)


def _devices_in_use() -> list[int]:
    """The GPUs that have a context. Waiting for a stream of any other would start one there."""
    torch = sys.modules["torch"]
    return list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
