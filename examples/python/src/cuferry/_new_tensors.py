"""Loads a checkpoint into new PyTorch tensors."""

import contextlib
import sys
from typing import Any

from ._call import Call
from ._checkpoint import Checkpoint
from ._conversion import is_converted, read_converted, type_name_of
from ._progress import Progress, Report
from ._torch_files import stream_after_torch, torch_layout
from ._tree import Order, Structure


def load_new(
    checkpoint: Checkpoint, device: Any, dtype: object, report: Report | None
) -> dict[str, Any]:
    """Returns a tensor for each name. Tied names get the same one."""
    torch = sys.modules["torch"]
    type_name = type_name_of(dtype)
    entries = checkpoint.entries
    # Tied names have one entry object, whereas the entries of empty tensors can merely be equal.
    names = {id(entry): name for name, entry in entries.items()}
    in_order = sorted(names.values(), key=lambda name: entries[name].place())
    layouts = {name: torch_layout(checkpoint, name) for name in in_order}
    progress = Progress(report, sum(entries[name].nbytes for name in in_order))
    converted = {name for name in in_order if is_converted(entries[name], type_name)}
    plain = [name for name in in_order if name not in converted]

    _reserve(sum(entries[name].nbytes for name in plain), device)
    tensors = {
        name: torch.empty(shape, dtype=dtype if name in converted else stored_dtype, device=device)
        for name, (shape, stored_dtype) in layouts.items()
    }
    with Call() as call:
        placed = [(entries[name], tensors[name].data_ptr()) for name in plain]
        checkpoint.read(placed, stream_after_torch(device, call.streams), progress)
        to_convert = [(name, tensors[name]) for name in in_order if name in converted]
        read_converted(checkpoint, to_convert, call.streams, progress)
    return {name: tensors[names[id(entry)]] for name, entry in entries.items()}


def build_tree(checkpoint: Checkpoint, structure: Structure, tensors: dict[str, Any]) -> Any:
    """Moves the tensors into their tree, each with its axes in memory as they were when saved."""
    # These are by the id of the entry, so tied names still get one tensor.
    rearranged: dict[tuple[int, Order], Any] = {}

    def tensor_named(name: str, order: Order) -> Any:
        # Each tensor that has been rearranged is freed before the next one is.
        tensor = tensors.pop(name)
        if not order:
            return tensor
        key = id(checkpoint.entries[name]), order
        if key not in rearranged:
            inverse = [order.index(axis) for axis in range(len(order))]
            rearranged[key] = tensor.permute(order).contiguous().permute(inverse).detach()
        return rearranged[key]

    tree = structure.build(tensor_named)
    for device in {tensor.device for tensor in rearranged.values() if tensor.is_cuda}:
        sys.modules["torch"].cuda.current_stream(device).synchronize()
    return tree


def _reserve(nbytes: int, device: Any) -> None:
    """Has PyTorch's allocator take this much GPU memory at once, and keep it for the tensors.

    One allocation for each tensor would take a fifth of the load's time. Making those while the
    data moves gains little, because each holds up the copies' own calls to the driver.
    """
    torch = sys.modules["torch"]
    if torch.device(device).type == "cuda":
        # The tensors may still fit one by one.
        with contextlib.suppress(torch.cuda.OutOfMemoryError):
            torch.empty(nbytes, dtype=torch.uint8, device=device)
