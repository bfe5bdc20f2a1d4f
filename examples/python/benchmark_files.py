"""Times loading, saving and staging a model on one GPU, beside the target for each figure."""

import argparse
import importlib.util
import mmap
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

import cuferry
import cuferry.torch
from benchmark_common import (
    Row,
    Seconds,
    State,
    checked_arguments,
    conclude,
    link_seconds,
    new_model,
    new_parser,
    require_same,
    spinning_processes,
    timed,
)


def time_saves(path: Path, model: State, rounds: int) -> Seconds:
    """How much longer some steps of training take if they start with a `save_async`."""
    matrix = torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda")

    def train(saves: bool) -> Any:
        saving = cuferry.save_async(path, model) if saves else None
        for _ in range(4):
            for tensor in model.values():
                tensor.neg_()
            for _ in range(50):
                matrix @ matrix
            torch.cuda.synchronize()
        return saving

    alone = statistics.median(timed(train, False)[0] for _ in range(5))
    lost = []
    for _ in range(1 + rounds):
        seconds, saving = timed(train, True)
        saving.wait()
        lost.append(max(seconds - alone, 1e-6))
    return {
        "lost to the first save_async": lost[0],
        "lost to a later save_async": statistics.median(lost[1:]),
    }


def read_directly(path: Path) -> None:
    """Reads a file as fast as its disk allows, past the page cache."""
    threads, chunk = 16, 4 << 20
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read_share(first: int) -> None:
        with mmap.mmap(-1, chunk) as buffer:
            for offset in range(first * chunk, path.stat().st_size, threads * chunk):
                os.preadv(descriptor, [buffer], offset)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read_share, range(threads)))
    os.close(descriptor)


def load_by_cuferry(path: Path) -> Any:
    return cuferry.load(path, device="cuda")


def load_by_instanttensor(path: Path) -> State:
    import instanttensor

    backend = instanttensor.Backend.MMAP  # It is the fastest for a cached file.
    with instanttensor.safe_open(str(path), framework="pt", device=0, backend=backend) as file:
        return dict(file.tensors())


def time_loads(path: Path, model: State, rounds: int) -> Seconds:
    """Loads the file that `time_saves` left. PyTorch has no cached GPU memory at each start."""

    def time_load(load: Callable[[Path], State]) -> float:
        torch.cuda.empty_cache()
        seconds, loaded = timed(load, path)
        require_same(loaded, model)
        return seconds

    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    seconds = {
        "the disk": timed(read_directly, path)[0],
        "first load, uncached": time_load(load_by_cuferry),
    }
    seconds["second load"] = time_load(load_by_cuferry)

    with open(path, "rb") as file:
        buffer = bytearray(16 << 20)
        while file.readinto(buffer):
            pass
    loads: dict[str, Callable[[Path], State]] = {"cached load": load_by_cuferry}
    if importlib.util.find_spec("instanttensor"):
        loads["InstantTensor"] = load_by_instanttensor
    turns = [{name: time_load(load) for name, load in loads.items()} for _ in range(1 + 2 * rounds)]
    seconds |= {name: statistics.median(turn[name] for turn in turns[1:]) for name in loads}
    return seconds | link_seconds(model)


class DiscardingWriter(dcp.FileSystemWriter):  # type: ignore[misc]
    """Spares the wait for the disk, which starts only once `async_save` has returned."""

    def write_data(self, plan: Any, planner: Any) -> Any:
        written = torch.futures.Future()
        written.set_result([])
        return written

    def finish(self, metadata: Any, results: Any) -> None:
        """Writes no metadata either."""


def time_staging(path: Path, model: State, blocking: bool) -> Seconds:
    """How long the first `async_save` blocks, with cuferry's stager and with the default one."""
    warnings.filterwarnings("ignore", "torch.distributed is disabled")

    def blocked(state: State, stager: object) -> float:
        writer = DiscardingWriter(path.with_name("staged"))
        start = time.perf_counter()
        saving = dcp.async_save(state, storage_writer=writer, async_stager=stager, no_dist=True)
        seconds = time.perf_counter() - start
        getattr(saving, "upload_completion", saving).result()
        return seconds

    def default_stager() -> Any:
        """What `async_save` makes if it is given no stager, and the writer doesn't stage."""
        return dcp.staging.DefaultStager(dcp.staging.StagingOptions(False, False, False, False))

    # PyTorch's own start counts for neither.
    blocked({"warm-up": torch.ones(1, device="cuda")}, default_stager())
    stager = cuferry.torch.Stager(blocking=blocking)
    seconds = {f"first Stager({blocking=})": blocked(model, stager)}
    staged = stager.stage(model)
    require_same(staged if isinstance(staged, dict) else staged.result(), model)
    if blocking:
        seconds["PyTorch's async_save"] = blocked(model, default_stager())
    return seconds


def run_part(
    part: Callable[[Path, State], Seconds], path: Path, arguments: argparse.Namespace
) -> Seconds:
    model = new_model(arguments.layers)
    if arguments.prepare:
        cuferry.prepare(0)
    torch.cuda.synchronize()
    return part(path, model)


def measure(path: Path, arguments: argparse.Namespace) -> Seconds:
    seconds: Seconds = {}
    for part in (
        partial(time_saves, rounds=arguments.rounds),
        partial(time_loads, rounds=arguments.rounds),
        partial(time_staging, blocking=True),
        partial(time_staging, blocking=False),
    ):
        # A process of its own makes each part's first call a real first. This one never starts
        # CUDA, so it can fork, which spares importing PyTorch again.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            seconds |= child.submit(run_part, part, path, arguments).result()
    return seconds


def rows_of(seconds: Seconds, idle: bool) -> Iterator[Row]:
    def row(name: str, against: str, applies: bool, must: float, aim: float | None = None) -> Row:
        targets = (must, aim) if applies else (None, None)
        return Row(name, seconds[name], against, seconds[against], *targets)

    yield row("cached load", "the link up", idle, 0.88, 0.97)
    if "InstantTensor" in seconds:
        yield row("cached load", "InstantTensor", idle, 1)
    yield row("first load, uncached", "the disk", True, 0.9, 1)
    yield row("second load", "the link up", True, 0.5, 0.9)
    yield row("lost to the first save_async", "PyTorch's async_save", idle, 10)
    yield row("lost to a later save_async", "the link down", idle, 1 / 1.33, 2)
    for blocking in (True, False):
        yield row(f"first Stager({blocking=})", "PyTorch's async_save", True, 10)


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--folder", type=Path, help="on a disk (default: the temporary one)")
    parser.add_argument("--prepare", action="store_true", help="call cuferry.prepare, untimed")
    parser.add_argument("--rounds", type=int, default=2, help="later saves, and half the loads (2)")
    return checked_arguments(parser)


def main() -> int:
    arguments = parse_arguments()
    results: dict[int, list[Row]] = {}
    for busy in arguments.busy:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder, spinning_processes(busy):
            path = Path(folder, "model.safetensors")
            results[busy] = list(rows_of(measure(path, arguments), idle=busy == 0))
            print(f"{path.stat().st_size / 1e9:.2f} GB, beside {busy} spinning processes")
        print(*results[busy], sep="\n", flush=True)
    return conclude(results, arguments)


if __name__ == "__main__":
    sys.exit(main())
