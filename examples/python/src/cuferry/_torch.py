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
        device = cuda_device_of(tensor, name)
        if device is None:
            if tensor.is_pinned():
                self._devices.add(torch.cuda.current_device())
            return borrow_dlpack(tensor, name, write, None, None, mutable=True)
        self._devices.add(device)
        with torch.cuda.device(device):
            return borrow_dlpack(tensor, name, write, device, _NO_ORDERING, mutable=True)

    def wait(self) -> None:
        for device in self._devices:
            sys.modules["torch"].cuda.current_stream(device).synchronize()

    def mark_written(self) -> None:
        """Lets autograd notice if a backward pass needed the old values."""
        for tensor in self._destinations:
            sys.modules["torch"].autograd.graph.increment_version(tensor)
