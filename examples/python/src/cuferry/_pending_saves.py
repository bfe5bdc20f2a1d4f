"""Orders a load after the process's asynchronous saves to the same path.

cuferry does that for a load of a path, but this package opens each file itself to read the header.
"""

import contextlib
import os

from . import _native
from ._call import Call
from ._paths import naming

# The process that has made an asynchronous save, and that save's GPU. A forked child has no saves.
_last_save: tuple[int, int] | None = None


def note_save(device: int) -> None:
    global _last_save
    _last_save = os.getpid(), device


def wait_for_saves(path: str) -> None:
    """Raises `OSError` if a save to the path has failed, and its handle has not said so yet."""
    if _last_save is None or _last_save[0] != os.getpid():
        return
    with Call() as call, naming(path), contextlib.suppress(FileNotFoundError):
        _native.wait_for_saves(path, call.streams.on(_last_save[1]))
