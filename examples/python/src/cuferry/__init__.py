"""Host-device transfers at the speed of the link.

A tensor is anything that speaks DLPack, the CUDA array interface or the buffer protocol. Every call
runs after the work on its tensors' current streams, and releases the GIL. It returns when the bytes
have arrived, unless its name ends in `_async`.
"""

import importlib
from typing import TYPE_CHECKING

from . import _native
from ._engine import configure, prepare, stats
from ._load import load, metadata
from ._native import Transfer, copy, copy_async, copy_batch, copy_batch_async
from ._rows import rows
from ._save import save, save_async
from ._to import to
from ._to_numpy import to_numpy

__version__ = _native.version

__all__ = [
    "Transfer",
    "configure",
    "copy",
    "copy_async",
    "copy_batch",
    "copy_batch_async",
    "load",
    "metadata",
    "prepare",
    "rows",
    "save",
    "save_async",
    "stats",
    "to",
    "to_numpy",
]

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> object:
        # PyTorch is optional and slow to import, so `cuferry.torch` is imported on its first use.
        if name == "torch":
            return importlib.import_module(".torch", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
