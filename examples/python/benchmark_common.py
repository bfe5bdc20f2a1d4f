"""What the benchmarks share: their options, their model, their timing and their report."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

State = dict[str, Any]
Seconds = dict[str, float]


@dataclass
class Row:
    """A time of cuferry's, and the time that it is compared with. Their ratio is its speed."""

    name: str
    seconds: float
    against: str
    other_seconds: float
    must: float | None
    aim: float | None = None

    def is_met(self) -> bool:
        return self.must is None or self.other_seconds / self.seconds >= self.must

    def __str__(self) -> str:
        speed = self.other_seconds / self.seconds
        line = (
            f"  {self.name:<32}{self.seconds * 1e3:8.1f} ms {speed:7.2f}"
            f" x the speed of {self.against} ({self.other_seconds * 1e3:.1f} ms)"
        )
        if self.must is not None:
            line += f", must be {self.must:.3g}: {'met' if self.is_met() else 'MISSED'}"
        return line if self.aim is None else f"{line}, aim {self.aim:g}"


def new_model(layers: int) -> State:
    """The weights of a language model, which are the same in every process."""
    width, inner = 2304, 6912
    layer = [(width, width)] * 4 + [(inner, width)] * 3 + [(width,)] * 2
    shapes = [(96_000, width), *layer * layers, (width,)]
    torch.manual_seed(0)
    return {
        f"weight.{i}": torch.randn(shape, dtype=torch.bfloat16, device="cuda")
        for i, shape in enumerate(shapes)
    }


def timed(run: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    torch.cuda.synchronize()
    start = time.perf_counter()
    result = run(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start, result


def require_same(actual: State, expected: State) -> None:
    if not all(torch.equal(actual[name].cuda(), tensor) for name, tensor in expected.items()):
        raise RuntimeError("a contender gave wrong bytes")


def link_seconds(model: State) -> Seconds:
    """The time that the model's bytes take each way, to or from pinned memory."""
    host = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
    device = torch.empty_like(host, device="cuda")
    scale = sum(tensor.nbytes for tensor in model.values()) / host.nbytes
    return {
        "the link up": scale * min(timed(device.copy_, host)[0] for _ in range(5)),
        "the link down": scale * min(timed(host.copy_, device)[0] for _ in range(5)),
    }


@contextlib.contextmanager
def spinning_processes(count: int) -> Iterator[None]:
    # Each one ends by itself if this process is killed.
    program = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(100_000))"
    with contextlib.ExitStack() as running:
        for _ in range(count):
            spinner = running.enter_context(subprocess.Popen([sys.executable, "-c", program]))
            running.callback(spinner.kill)
        yield


def new_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with the common options. The caller adds `--rounds`, and any others."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--busy",
        type=int,
        nargs="+",
        default=[0, len(os.sched_getaffinity(0))],
        metavar="N",
        help="run once beside each number of spinning processes (0, and one for each CPU)",
    )
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--layers", type=int, default=26, help="26 make 236 tensors and 4 GB")
    return parser


def checked_arguments(parser: argparse.ArgumentParser) -> argparse.Namespace:
    arguments = parser.parse_args()
    if arguments.layers < 1 or arguments.rounds < 1:
        parser.error("--layers and --rounds must be positive")
    return arguments


def conclude(results: dict[int, list[Row]], arguments: argparse.Namespace) -> int:
    """Writes the rows for each number of spinning processes if asked, and gives the exit status."""
    if arguments.json:
        record = {busy: list(map(asdict, rows)) for busy, rows in results.items()}
        arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    all_met = all(row.is_met() for rows in results.values() for row in rows)
    return 1 if arguments.check and not all_met else 0
