"""Holds each transfer until it has ended, whether or not the program keeps its handle."""

import os
import threading
import time
from collections import deque

from ._lost_saves import report_if_failed, skips_exit_handlers
from ._native import Transfer

_POLL_SECONDS = 0.05
# The thread outlasts the pause between two training steps, so that each need not start it again.
_IDLE_POLLS = 40


class _Pending:
    """The running transfers, and a thread that lets go of those that have ended.

    The thread is no daemon, so the interpreter waits for it, also in a child of `multiprocessing`,
    which runs no `atexit` function. Once the main thread has ended, it stays only for saves.
    """

    def __init__(self) -> None:
        self._copies: deque[Transfer] = deque()
        self._saves: deque[Transfer] = deque()
        # It guards `_watched`. A signal handler that starts a transfer may take it a second time.
        self._lock = threading.RLock()
        self._watched = False

    def add(self, transfer: Transfer, is_save: bool) -> None:
        # A fast loop would otherwise pile up memory between two polls.
        _drop_ended(self._copies, 2)
        if not is_save and transfer.done():
            return
        (self._saves if is_save else self._copies).append(transfer)
        if not self._start_watching():
            transfer.wait()

    def _start_watching(self) -> bool:
        """Returns False if no thread can be started, as while the interpreter exits."""
        if not threading.main_thread().is_alive():
            return False
        with self._lock:
            if not self._watched:
                try:
                    threading.Thread(target=self._watch, name="cuferry", daemon=False).start()
                except RuntimeError:
                    return False
                self._watched = True
        return True

    def _watch(self) -> None:
        idle_polls = 0
        while True:
            time.sleep(_POLL_SECONDS)
            idle_polls = 0 if self._copies or self._saves else idle_polls + 1
            _drop_ended(self._copies, len(self._copies))
            self._drop_ended_saves()
            with self._lock:
                exiting = not threading.main_thread().is_alive()
                idle = idle_polls >= _IDLE_POLLS and not self._copies
                if not self._saves and (exiting or idle):
                    self._watched = False
                    return

    def _drop_ended_saves(self) -> None:
        for save in self._saves.copy():
            if save.done():
                self._saves.remove(save)
                if skips_exit_handlers():
                    report_if_failed(save)


def _drop_ended(transfers: deque[Transfer], count: int) -> None:
    """Looks at the first `count` transfers, and moves those that still run to the back."""
    for _ in range(count):
        try:
            transfer = transfers[0]
            ended = transfer.done()
            if not ended:
                transfers.append(transfer)
            # The transfer is never missing from the queue while it runs.
            transfers.remove(transfer)
        except (IndexError, ValueError):
            return  # The queue is empty, or another thread has taken this transfer.


_pending = _Pending()


def track(transfer: Transfer, is_save: bool) -> None:
    _pending.add(transfer, is_save)


def _forget_the_parent() -> None:
    global _pending
    _pending = _Pending()


os.register_at_fork(after_in_child=_forget_the_parent)
