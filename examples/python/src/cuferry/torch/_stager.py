"""Stages the state for `torch.distributed.checkpoint.async_save` through cuferry."""

import copy
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from .._native import Transfer, copy_batch, copy_batch_async
from .._view import empty

_ALIGNMENT = 64  # Bytes. PyTorch's own host tensors have it.


class Stager:
    """Copies a state dict to ordinary host memory, in one batch.

        future = dcp.async_save(state, checkpoint_id=folder, async_stager=cuferry.torch.Stager())

    `async_save` returns its usual future once the copy is complete, so training may go on at once.
    With `blocking=False` it returns an `AsyncSaveResponse` without waiting for the GPU. The copy is
    then in the order of the current stream, so training on that stream may still go on at once.
    Each call has memory of its own, so a save may start while an earlier one is being written.

    It implements PyTorch's `AsyncStager` protocol without deriving from it, because importing
    `torch.distributed.checkpoint` takes long.
    """

    _synchronize_after_execute = False

    def __init__(self, *, blocking: bool = True) -> None:
        self._blocking = blocking

    @property
    def should_synchronize_after_execute(self) -> bool:
        return self._synchronize_after_execute

    def stage(self, state_dict: dict[str, Any]) -> dict[str, Any] | Future[dict[str, Any]]:
        """Makes a deep copy, whose tensors are on the host. A DTensor keeps its placements."""
        tensors = {id(tensor): tensor for tensor in _tensors_in(state_dict, set())}
        local = {key: _local_part(tensor) for key, tensor in tensors.items()}
        plain = {key: tensor for key, tensor in local.items() if _is_plain(tensor)}
        on_host = dict(zip(plain, _empty_on_host(list(plain.values())), strict=True))

        staged = {key: _with_local_part(tensors[key], on_host[key]) for key in plain}
        if others := {key: tensor for key, tensor in tensors.items() if key not in plain}:
            staged |= _staged_by_pytorch(others)
        # `deepcopy` takes what its second argument has under an object's id as that object's copy.
        result = copy.deepcopy(state_dict, staged)

        pairs = [(plain[key], on_host[key]) for key in plain]
        if self._blocking:
            copy_batch(pairs)
            return result
        # No stream orders the program's changes to host tensors, so those are copied now.
        copy_batch([pair for pair in pairs if pair[0].is_cpu])
        return _future_of(result, copy_batch_async([pair for pair in pairs if pair[0].is_cuda]))

    def synchronize_staging(self) -> None:
        """There is nothing to wait for, since `stage` returns a complete copy or its future."""

    def close(self) -> None:
        """There is nothing to free, since each staged state dict owns its memory."""


def _future_of(staged: dict[str, Any], transfer: Transfer) -> Future[dict[str, Any]]:
    def once_copied() -> dict[str, Any]:
        transfer.wait()
        return staged

    waiter = ThreadPoolExecutor(1, "cuferry-stager")
    future = waiter.submit(once_copied)
    waiter.shutdown(wait=False)
    return future


def _tensors_in(value: object, seen: set[int]) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple) and id(value) not in seen:
        seen.add(id(value))
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item, seen)


def _is_dtensor(tensor: Any) -> bool:
    # `torch.distributed.tensor` is imported wherever there is a DTensor.
    module = getattr(torch.distributed, "tensor", None)
    return module is not None and type(tensor) is module.DTensor


def _local_part(tensor: Any) -> Any:
    """This rank's shard of a DTensor, or else the tensor itself."""
    return tensor._local_tensor if _is_dtensor(tensor) else tensor


def _with_local_part(tensor: Any, local: Any) -> Any:
    if not _is_dtensor(tensor):
        return local
    # `DTensor.from_local` would move the shard back to the device of the mesh.
    return type(tensor)(local, tensor._spec, requires_grad=False)


def _is_plain(tensor: Any) -> bool:
    """Whether a tensor is no more than elements in memory that cuferry can copy."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and (tensor.is_cuda or tensor.is_cpu)
        and not (tensor.is_quantized or tensor.is_nested or tensor.dtype == torch.complex32)
    )


def _empty_on_host(tensors: list[Any]) -> list[Any]:
    """Contiguous host tensors like these. They lie in one block, so small ones get huge pages too.

    Each has a storage of exactly its own size, since PyTorch's writer would clone any other.
    """
    sizes = [-(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT for tensor in tensors]
    block = empty((sum(sizes),), np.dtype(np.uint8))
    made, offset = [], 0
    for tensor, size in zip(tensors, sizes, strict=True):
        if size:
            flat = torch.frombuffer(block, dtype=tensor.dtype, count=tensor.numel(), offset=offset)
        else:
            flat = torch.empty(0, dtype=tensor.dtype, device="cpu")
        made.append(flat.view(tensor.shape))
        offset += size
    return made


def _staged_by_pytorch(tensors: dict[int, Any]) -> dict[int, Any]:
    """Stages sparse tensors, subclasses and the like as `async_save` does by default."""
    from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

    options = StagingOptions(
        use_pinned_memory=False,
        use_shared_memory=False,
        use_async_staging=False,
        use_non_blocking_copy=False,
    )
    staged: dict[int, Any] = DefaultStager(options).stage(tensors)
    return staged
