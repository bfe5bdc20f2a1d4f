"""What PyTorch's tensors need beyond DLPack. The native module calls most of these."""

import sys
from typing import Any

import numpy as np

from ._view import View


def is_torch_tensor(tensor: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def resolved(tensor: Any, name: str, write: bool) -> Any:
    """A tensor with the same values, which are those in its memory."""
    plain_dispatch = sys.modules["torch"].Tensor.__torch_dispatch__
    # Sharded, masked and fake tensors compute their values, or hold them in other tensors.
    if type(tensor).__torch_dispatch__ is not plain_dispatch:
        raise BufferError(f"{name} is a {type(tensor).__name__}, which has no memory of its own")
    # These bits change the values but not the memory, and DLPack would drop them.
    if not tensor.is_conj() and not tensor.is_neg():
        return tensor
    if write:
        raise ValueError(f"{name} is a conjugated or negated view; pass its base instead")
    return tensor.detach().resolve_conj().resolve_neg()


def tensor_behind(owner: object) -> object:
    """The PyTorch tensor whose memory an array or a memoryview shows, or None."""
    if isinstance(owner, View):
        owner = owner.owner
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return owner if is_torch_tensor(owner) else None


def wait_for_pinned(host_tensors: list[Any], followed: int) -> None:
    """Waits for the `non_blocking` copies that may be using any of the tensors.

    The caller follows the current stream of GPU number `followed` anyway, unless that is negative.
    """
    torch = sys.modules["torch"]
    # No copy is pending before PyTorch starts CUDA, or in a child forked afterwards. In such a
    # child, asking whether a tensor is pinned can fail.
    if not torch.cuda.is_initialized():
        return
    # For one tensor, asking CUDA about it is quicker than asking about each GPU.
    if len(host_tensors) == 1 and not host_tensors[0].is_pinned():
        return
    # Waiting for a stream of a GPU that has no context would start one there.
    others = [
        device
        for device in range(torch.cuda.device_count())
        if device != followed and torch._C._cuda_hasPrimaryContext(device)
    ]
    if others and any(tensor.is_pinned() for tensor in host_tensors):
        for device in others:
            torch.cuda.current_stream(device).synchronize()


def mark_written(tensors: list[Any]) -> None:
    """Lets autograd notice if a backward pass needed the old values."""
    increment_version = sys.modules["torch"].autograd.graph.increment_version
    try:
        increment_version(tensors)
    except TypeError:
        # Before version 2.5, PyTorch takes one tensor at a time.
        for tensor in tensors:
            increment_version(tensor)
