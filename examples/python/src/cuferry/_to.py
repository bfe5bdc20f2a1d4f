"""Moves PyTorch's tensors, containers of them and modules to another device."""

import functools
import sys
from collections.abc import Hashable, Iterator
from typing import Any, TypeVar, cast

from . import _native
from ._containers import is_container, map_leaves
from ._dtypes import FROM_DLPACK
from ._torch_files import torch_device

_Movable = TypeVar("_Movable")

# From this size on, the library's host buffers reuse the pages of earlier ones.
_WARM_BYTES = 2 << 20


def to(x: _Movable, device: object, dtype: object = None) -> _Movable:
    """Moves a PyTorch tensor, a module, or nested containers of them to `device`, as one batch.

    A module changes in place, and the containers are new ones of the same types. Tied weights stay
    tied, and layouts and `requires_grad` are kept. In a container or a module, `dtype` applies only
    to floating-point tensors.
    """
    torch = sys.modules.get("torch")
    if torch is None or not (_is_leaf(x) or is_container(x)):
        raise TypeError(
            "to takes a PyTorch tensor, a module or a container of them, "
            f"but got a {type(x).__name__}; for other frameworks, use copy or to_numpy"
        )
    is_tensor = isinstance(x, torch.Tensor)
    if dtype is not None and not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be one of PyTorch's, but is {dtype!r}")
    if dtype is not None and not is_tensor and not cast(Any, dtype).is_floating_point:
        raise TypeError(f"a container or a module takes a floating-point dtype, but got {dtype}")

    move = _Move(torch_device(device), dtype, converts_all=is_tensor)
    map_leaves(move.add, x, _is_leaf)
    move.run()
    return cast(_Movable, map_leaves(move.result, x, _is_leaf))


class _Move:
    """One call of `to`. The library moves what crosses the link, and PyTorch does the rest."""

    def __init__(self, device: Any, dtype: Any, converts_all: bool) -> None:
        self._device = device
        self._dtype = dtype
        self._converts_all = converts_all
        # A source and its destination for each layout. A state dict has an object for each name of
        # a tied weight, so the objects' identity would not show the tie.
        self._pairs: dict[Hashable, tuple[Any, Any]] = {}
        # The same for what PyTorch moves or converts, which it does when the result is needed.
        self._moved_by_torch: dict[Hashable, Any] = {}
        # All are by a tensor's id. Holding the tensor keeps another one from getting that id.
        self._layouts: dict[int, tuple[Any, Hashable]] = {}
        self._module_parameters: dict[int, Any] = {}
        self._results: dict[int, tuple[Any, Any]] = {}

    def add(self, leaf: Any) -> Any:
        """Allocates the destinations for a tensor or a module, and returns that as it is."""
        nn = sys.modules["torch"].nn
        for tensor in _tensors_of(leaf):
            if isinstance(leaf, nn.Module) and isinstance(tensor, nn.Parameter):
                self._module_parameters[id(tensor)] = tensor
            if not _is_plain(tensor):
                continue
            layout = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            self._layouts[id(tensor)] = tensor, layout
            dtype = self._dtype_for(tensor)
            in_batch = _crosses_link(tensor, self._device) and _can_move(tensor.dtype, dtype)
            if in_batch and layout not in self._pairs:
                self._pairs[layout] = tensor, _empty_like(tensor, self._device, dtype)
        return leaf

    def run(self) -> None:
        _native.convert_batch(self._pairs.values())

    def result(self, leaf: Any) -> Any:
        if isinstance(leaf, sys.modules["torch"].nn.Module):
            # `Module.to` does the same. Modules override this to move what else they hold.
            return leaf._apply(self._moved_once)
        if _is_packed_sequence(leaf):
            return leaf._replace(**{name: self.result(each) for name, each in _movable(leaf)})
        # Its module moves it in place. A new parameter would get none of that module's gradients.
        return leaf if id(leaf) in self._module_parameters else self._moved_once(leaf)

    def _moved_once(self, tensor: Any) -> Any:
        if id(tensor) not in self._results:
            self._results[id(tensor)] = tensor, self._moved(tensor)
        return self._results[id(tensor)][1]

    def _moved(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        dtype = self._dtype_for(tensor)
        _, layout = self._layouts.get(id(tensor), (None, None))
        if layout in self._pairs:
            data = self._pairs[layout][1].detach()
        elif (tensor.device, tensor.dtype) == (self._device, dtype):
            return tensor
        elif layout is not None:
            if layout not in self._moved_by_torch:
                self._moved_by_torch[layout] = tensor.detach().to(self._device, dtype)
            data = self._moved_by_torch[layout].detach()
        elif not tensor.is_leaf or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            return tensor.to(self._device, dtype)
        else:
            data = tensor.detach().to(self._device, dtype)
        requires_grad = tensor.requires_grad and (dtype.is_floating_point or dtype.is_complex)
        if type(tensor) is torch.nn.Parameter:
            return torch.nn.Parameter(data, requires_grad)
        return data.requires_grad_(requires_grad)

    def _dtype_for(self, tensor: Any) -> Any:
        converts = self._dtype is not None and (self._converts_all or tensor.is_floating_point())
        return self._dtype if converts else tensor.dtype


def _is_leaf(value: object) -> bool:
    torch = sys.modules["torch"]
    return isinstance(value, (torch.Tensor, torch.nn.Module)) or _is_packed_sequence(value)


def _is_packed_sequence(value: object) -> bool:
    return isinstance(value, tuple) and isinstance(
        value, sys.modules["torch"].nn.utils.rnn.PackedSequence
    )


def _movable(packed_sequence: Any) -> list[tuple[str, Any]]:
    """Its tensors by field, without the batch sizes, which must stay on the host."""
    fields = packed_sequence._asdict().items()
    return [(name, each) for name, each in fields if name != "batch_sizes" and each is not None]


def _tensors_of(leaf: Any) -> Iterator[Any]:
    if isinstance(leaf, sys.modules["torch"].Tensor):
        yield leaf
        return
    if _is_packed_sequence(leaf):
        yield from (each for _, each in _movable(leaf))
        return
    for module in leaf.modules():
        for tensor in (*module._parameters.values(), *module._buffers.values()):
            if tensor is not None:
                yield tensor
                if tensor.is_leaf and tensor.grad is not None:
                    yield tensor.grad


def _crosses_link(tensor: Any, device: Any) -> bool:
    return bool(tensor.is_cpu if device.type == "cuda" else tensor.is_cuda)


def _is_plain(tensor: Any) -> bool:
    """Whether a tensor is no more than the elements in its memory."""
    torch = sys.modules["torch"]
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.is_leaf
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
        and tensor.numel() > 0
    )


@functools.cache
def _can_move(src_dtype: Any, dst_dtype: Any) -> bool:
    names = {str(dtype).removeprefix("torch.") for dtype in (src_dtype, dst_dtype)}
    if len(names) == 1:
        return names <= {dtype.name for dtype in FROM_DLPACK.values()}
    # These are the types whose conversions `native/conversions.cu` registers.
    return names <= {"float16", "bfloat16", "float32", "float64"}


def _empty_like(tensor: Any, device: Any, dtype: Any) -> Any:
    torch = sys.modules["torch"]
    nbytes = tensor.numel() * dtype.itemsize
    if device.type == "cuda" or nbytes < _WARM_BYTES:
        return torch.empty_like(tensor, device=device, dtype=dtype)
    laid_out = tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
    storage = torch.from_numpy(_native.allocate(nbytes)).untyped_storage()
    made = torch.empty(0, dtype=dtype, device=device)
    return made.set_(storage, 0, tensor.shape, laid_out.stride())
