"""Keeps the tensors that autograd saves in host memory until the backward pass needs them."""

import contextlib
import functools
import weakref
from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any

import torch

from .._native import Transfer, copy_async

# How many saved tensors the backward pass looks ahead at most, whatever their sizes.
_MAX_LOOKAHEAD = 64
# A tensor comes back with its strides, so one with wide gaps would need far more memory than it has
# elements. This is the largest such ratio.
_MAX_SPREAD = 4


@contextlib.contextmanager
def offload_activations(
    *, window_bytes: int = 256 << 20, min_bytes: int = 1 << 20
) -> Iterator[None]:
    """Moves what autograd saves within the block to the host, in place of `save_on_cpu`.

    The copies run beside the computation, and the backward pass fetches ahead. About `window_bytes`
    of saved tensors, and at least two, are on each GPU at a time. Parameters, and tensors under
    `min_bytes`, stay where they are.
    """
    if window_bytes < 0 or min_bytes < 0:
        raise ValueError(f"sizes must not be negative, but got {window_bytes=} and {min_bytes=}")
    queues: dict[Any, _Queue] = {}

    def pack(tensor: Any) -> "_Kept | _Offloaded":
        if not _is_on_gpu(tensor) or not _is_worth_moving(tensor, min_bytes):
            return _Kept(tensor)
        if tensor.device not in queues:
            queues[tensor.device] = _Queue(_Link(tensor.device), window_bytes)
        return queues[tensor.device].save(tensor)

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved.unpack()):
        yield


def _is_on_gpu(tensor: Any) -> bool:
    # A CUDA graph replays no Python, so it could not free and fetch anything.
    return bool(tensor.is_cuda) and not torch.cuda.is_current_stream_capturing()


def _is_worth_moving(tensor: Any, min_bytes: int) -> bool:
    if type(tensor) is not torch.Tensor or tensor.layout is not torch.strided:
        return False
    if tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg():
        return False
    # The program holds its weights anyway, so moving one would free nothing.
    base = tensor if tensor._base is None else tensor._base
    if isinstance(base, torch.nn.Parameter) or tensor.nbytes < max(min_bytes, 1):
        return False
    span = 1
    for stride, extent in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if extent > 1 and stride < span:
            return False  # Elements share memory, as in an expanded tensor.
        span += (extent - 1) * stride
    return bool(span <= _MAX_SPREAD * tensor.numel())


@functools.cache
def _copy_stream(device: Any) -> Any:
    return torch.cuda.Stream(device)


class _Link:
    """Copies between one GPU and pinned memory, beside the work on the current stream."""

    def __init__(self, device: Any) -> None:
        self._device = device

    def host_tensor_like(self, tensor: Any) -> Any:
        return torch.empty_like(tensor, device="cpu", pin_memory=True)

    def current_stream(self) -> Any:
        return torch.cuda.current_stream(self._device)

    def start(self, src: Any, dst: Any, after: Any) -> Transfer:
        # Earlier work makes the source, or may still use the memory that the destination has got.
        stream = _copy_stream(self._device)
        stream.wait_stream(after)
        with torch.cuda.stream(stream):
            return copy_async(src, dst)

    def hand_over(self, fetched: Any) -> None:
        """Tells the allocator of the consumer's stream, in case it allocated for another one."""
        fetched.record_stream(self.current_stream())


class _Kept:
    """A saved tensor that stays where it is. Autograd leaves the check for changes to the hooks."""

    def __init__(self, tensor: Any) -> None:
        # An output that held its own node would never be freed. The alias shares the version.
        self.tensor = tensor.detach()
        self._version = tensor._version

    def has_changed(self) -> bool:
        return bool(self.tensor._version != self._version)

    def unpack(self) -> Any:
        if self.has_changed():
            raise _changed_error(self.tensor)
        return self.tensor


def _changed_error(tensor: Any) -> RuntimeError:
    return RuntimeError(
        f"a tensor of shape {tuple(tensor.shape)} that is needed for gradient computation "
        "has been modified by an inplace operation"
    )


class _Offloaded:
    """A saved tensor with a copy on the host. Autograd holds it until its node has run."""

    def __init__(self, queue: "_Queue", number: int, tensor: Any) -> None:
        self.nbytes: int = tensor.nbytes
        self._queue = queue
        self._number = number
        self._device, self._strides = tensor.device, tensor.stride()
        self._original: _Kept | None = _Kept(tensor)
        self._changed = False
        self._host = queue.link.host_tensor_like(self._original.tensor)
        self._producer = queue.link.current_stream()
        self._transfer: Transfer  # It is there from `start_download` on.
        self._fetched: Any = None
        self._saves = 1
        self._unpacks = 0

    def save_again(self, tensor: Any) -> bool:
        """Lets this object stand for `tensor` too, if that has the same elements."""
        original = self._original
        if original is None or original.has_changed():
            return False
        same = _identity(original.tensor) == _identity(tensor)
        self._saves += same
        return same

    def start_download(self) -> None:
        if self._original is not None:
            tensor = self._original.tensor
            self._transfer = self._queue.link.start(tensor, self._host, self._producer)

    def leave_gpu(self) -> None:
        self._transfer.wait()
        # The download runs beside later work, so it may have read a part of a change.
        self._changed = self._original is not None and self._original.has_changed()
        self._original = None

    def fetch(self) -> None:
        if self._original is None and self._fetched is None:
            # With the same strides, the backward pass runs the same kernels, and so the same sums.
            host = self._host
            made = torch.empty_strided(
                host.shape, self._strides, dtype=host.dtype, device=self._device
            )
            link = self._queue.link
            self._transfer, self._fetched = link.start(host, made, link.current_stream()), made

    def unpack(self) -> Any:
        if self._changed:
            raise _changed_error(self._host)
        self.fetch()
        self._queue.fetch_before(self._number)
        if self._original is not None:
            return self._original.unpack()
        # Waiting here keeps the CPU from running ahead, and filling the GPU with fetched tensors.
        self._transfer.wait()
        fetched = self._fetched
        self._queue.link.hand_over(fetched)
        self._unpacks += 1
        if self._unpacks % self._saves == 0:
            self._fetched = None  # With `retain_graph`, this object outlives the backward pass.
        return fetched


def _identity(tensor: Any) -> Hashable:
    return tensor.data_ptr(), tensor._version, tensor.dtype, tensor.shape, tensor.stride()


class _Queue:
    """One GPU's saved tensors in their order. It holds them weakly, so they go with the graph."""

    def __init__(self, link: _Link, window_bytes: int) -> None:
        self.link = link
        self._window_bytes = window_bytes
        self._count = 0
        self._started = 0  # The downloads of this many have been started.
        self._operation = -1  # The autograd node that saved the others.
        self._saved: weakref.WeakValueDictionary[int, _Offloaded] = weakref.WeakValueDictionary()
        # The number and the size of each one whose original is still on the GPU, the oldest first.
        self._leaving: deque[tuple[int, int]] = deque()
        self._leaving_bytes = 0

    def save(self, tensor: Any) -> _Offloaded:
        # An operation may save a tensor before it fills it, as RReLU does with its noise. So a
        # download starts only once a later operation saves something.
        if (operation := torch.autograd._get_sequence_nr()) != self._operation:
            for number in range(self._started, self._count):
                if (earlier := self._saved.get(number)) is not None:
                    earlier.start_download()
            self._started, self._operation = self._count, operation
        # One operation's output is often saved again as the next one's input.
        for number in range(self._count - 1, self._count - 5, -1):
            if (earlier := self._saved.get(number)) is not None and earlier.save_again(tensor):
                return earlier
        made = self._saved[self._count] = _Offloaded(self, self._count, tensor)
        self._leaving.append((self._count, made.nbytes))
        self._leaving_bytes += made.nbytes
        self._count += 1
        while self._leaving_bytes > self._window_bytes and len(self._leaving) > 2:
            if self._leaving[0][0] >= self._started:
                break
            number, nbytes = self._leaving.popleft()
            self._leaving_bytes -= nbytes
            if (oldest := self._saved.get(number)) is not None:
                oldest.leave_gpu()
        return made

    def fetch_before(self, number: int) -> None:
        """Starts to fetch the tensors that the backward pass will probably need after this one."""
        ahead = 0
        for earlier in range(number - 1, number - 1 - _MAX_LOOKAHEAD, -1):
            if (saved := self._saved.get(earlier)) is not None:
                if ahead > 0 and ahead + saved.nbytes > self._window_bytes:
                    return
                saved.fetch()
                ahead += saved.nbytes
