"""Loads a checkpoint into new PyTorch tensors, and allocates them while the data moves."""

import sys
import threading
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, Self

from ._call import Call
from ._checkpoint import Checkpoint
from ._conversion import is_converted, read_converted, type_name_of
from ._progress import Progress, Report
from ._stored import Stored
from ._torch_files import stream_after_torch, torch_layout

# Each native read leaves the link idle while it starts and ends, so smaller ones don't pay.
_MIN_BACKGROUND_BYTES = 256 << 20

# Entries, each with the address that it is read to.
_Placed = list[tuple[Stored, int]]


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

    tensors, to_convert = {}, []
    # The tensors are allocated on this thread, whose current stream and memory pool they belong to.
    with Call() as call, _BackgroundReader(checkpoint, progress) as reader:
        unread: _Placed = []
        unread_bytes = 0
        for name, (shape, stored_dtype) in layouts.items():
            entry = entries[name]
            if is_converted(entry, type_name):
                tensors[name] = torch.empty(shape, dtype=dtype, device=device)
                to_convert.append((name, tensors[name]))
                continue
            if unread_bytes >= _MIN_BACKGROUND_BYTES and reader.is_idle():
                reader.start(unread, stream_after_torch(device, call.streams))
                unread, unread_bytes = [], 0
            tensors[name] = torch.empty(shape, dtype=stored_dtype, device=device)
            unread.append((entry, tensors[name].data_ptr()))
            unread_bytes += entry.nbytes
        stream = stream_after_torch(device, call.streams)
        reader.finish()
        checkpoint.read(unread, stream, progress)
        read_converted(checkpoint, to_convert, call.streams, progress)
    return {name: tensors[names[id(entry)]] for name, entry in entries.items()}


class _BackgroundReader:
    """Runs one read at a time on another thread. Leaving the `with` block stops that read."""

    def __init__(self, checkpoint: Checkpoint, progress: Progress) -> None:
        self._checkpoint = checkpoint
        self._progress = progress  # Only the calling thread uses it, so the user's callback does.
        self._thread = ThreadPoolExecutor(1, "cuferry-load")
        self._cancelled = threading.Event()
        # A read holds this lock. Its future can't tell as much, since Ctrl-C can come after the
        # read has started and before `submit` has returned the future.
        self._reading = threading.Lock()
        self._running: Future[int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cancelled.set()
        # The read uses the files and the tensors, so not even a second Ctrl-C may leave it behind.
        try:
            with self._reading:
                pass
        except BaseException:
            self.__exit__()
            raise
        self._thread.shutdown()

    def is_idle(self) -> bool:
        return self._running is None or self._running.done()

    def start(self, placed: _Placed, stream: int) -> None:
        self.finish()
        self._running = self._thread.submit(self._read, placed, stream)

    def finish(self) -> None:
        """Waits for the running read, and raises what it raised."""
        if self._running is not None:
            self._progress.advance(self._running.result())
            self._running = None

    def _read(self, placed: _Placed, stream: int) -> int:
        nbytes = sum(entry.nbytes for entry, _ in placed)
        with self._reading:
            self._stop_if_cancelled()
            self._checkpoint.read(placed, stream, Progress(self._stop_if_cancelled, nbytes))
        return nbytes

    def _stop_if_cancelled(self, *_: int) -> None:
        if self._cancelled.is_set():
            raise CancelledError
