from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

class TensorInfo:
    address: int
    code: int
    bits: int
    lanes: int
    shape: list[int]
    strides: list[int]
    versioned: bool
    read_only: bool
    def __init__(self, capsule: object, /) -> None: ...

def allocate(nbytes: int, /) -> NDArray[np.uint8]: ...
def current_device() -> int: ...
def prepare(device: int, /) -> None: ...
def create_stream(device: int, /) -> int: ...
def wait(stream: int, /) -> None: ...
def copy(
    src: int,
    src_strides: Sequence[int],
    dst: int,
    dst_strides: Sequence[int],
    extents: Sequence[int],
    stream: int,
    /,
) -> None: ...

# A piece is (src, dst, nbytes), and an entry is (address, offset, nbytes).
def copy_batch(
    pieces: Sequence[tuple[int, int, int]], from_host: bool, to_host: bool, stream: int, /
) -> None: ...
def write_file(
    path: str | bytes, entries: Sequence[tuple[int, int, int]], sync: bool, stream: int, /
) -> None: ...
def read_file(descriptor: int, entries: Sequence[tuple[int, int, int]], stream: int, /) -> None: ...
