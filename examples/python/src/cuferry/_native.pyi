from collections.abc import Callable, Sequence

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

# A file's entry is (address, offset, nbytes), and `progress` is given (done, total).
def write_file(
    path: str,
    entries: Sequence[tuple[int, int, int]],
    sync: bool,
    stream: int,
    progress: Callable[[int, int], object] | None = None,
) -> None: ...
def read_file(
    descriptor: int,
    entries: Sequence[tuple[int, int, int]],
    stream: int,
    progress: Callable[[int, int], object] | None = None,
) -> None: ...
def write_file_async(
    path: str,
    entries: Sequence[tuple[int, int, int]],
    sync: bool,
    stream: int,
    keep_alive: object,
    /,
) -> Transfer: ...
def wait_for_saves(path: str, stream: int, /) -> None: ...
