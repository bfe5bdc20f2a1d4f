"""Host-device transfers at the speed of the link.

A tensor is anything that speaks DLPack or the buffer protocol. Every call runs after the work on
its tensors' current streams, releases the GIL, and returns when the bytes have arrived.
"""

from ._copies import copy, copy_batch, to_numpy
from ._engine import prepare
from ._load import load, metadata
from ._save import save, save_async

__all__ = ["copy", "copy_batch", "load", "metadata", "prepare", "save", "save_async", "to_numpy"]
