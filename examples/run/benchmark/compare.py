"""Times unchanged programs with and without cuferry-run, on one GPU and in one run.

Each program runs twice at once, and the two copies take turns. A program reads the name of a case
from each line of its input, and answers with the seconds that it took and a digest of its result.
"""

import argparse
import contextlib
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Case:
    name: str
    must: float | None = None  # How many times as fast it has to be under cuferry-run.
    rounds: int = 3
    summary: Callable[[list[float]], float] = statistics.median


LEFT_ALONE = [
    Case(f"{memory} {way} {size}", 0.95, rounds=41)
    for memory, sizes in (("pageable", (4, 4096, 262144)), ("pinned", (4, 1 << 20, 16 << 20)))
    for size in sizes
    for way in ("up", "down")
]

PROGRAMS = {
    "runtime": [
        Case("up"),
        Case("down"),
        Case("down_new", 14),
        *(
            Case(f"pageable {way} {mib << 20}", rounds=11)
            for mib in (1, 16)
            for way in ("up", "down")
        ),
        *LEFT_ALONE,
    ],
    "dlsym": [Case("down_new", 14)],
    "torch": [
        Case("cuda", 5),
        Case("cpu", 14),
        Case("model_down_and_up", 5),
        Case("save_one", 1.8),
        Case("save_256"),
        Case("load"),
        Case("safetensors_load"),
        # On busy CPUs an epoch is either fast or slow, and a median would jump between the two.
        Case("training", 0.98, rounds=21, summary=statistics.fmean),
    ],
    "cupy": [Case("set", 5), Case("get", 10), Case("asarray")],
    "jax": [Case("device_put", 5), Case("device_get")],
}

MOST_FOR_ONE_TENSOR = 1.2  # The time to save one tensor, over that for 256.


class Program:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def ask(self, case: str) -> tuple[float, str]:
        assert self._process.stdin and self._process.stdout
        print(case, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline().split()
        if not answer:
            sys.exit(f"{self._process.args!r} has failed in {case}")
        return float(answer[0]), answer[1]


@contextlib.contextmanager
def started(command: list[str]) -> Iterator[Program]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        yield Program(process)


@contextlib.contextmanager
def spinning_processes(count: int) -> Iterator[None]:
    with contextlib.ExitStack() as running:
        # Each one ends by itself if this process is killed.
        spin = f"while kill -0 {os.getpid()}; do :; done"
        for _ in range(count):
            running.callback(running.enter_context(subprocess.Popen(["sh", "-c", spin])).kill)
        yield


def measure(case: Case, programs: list[Program]) -> list[float]:
    """Each program's time, after a round that warms up. Their results must be the same."""
    seconds: list[list[float]] = [[], []]
    for turn in range(case.rounds + 1):
        digests = set()
        for index in (0, 1) if turn % 2 else (1, 0):
            taken, digest = programs[index].ask(case.name)
            seconds[index].append(taken)
            digests.add(digest)
        if len(digests) > 1:
            sys.exit(f"{case.name} gave another result under cuferry-run")
    return [case.summary(each[1:]) for each in seconds]


def judge(label: str, value: float, must: float | None, at_most: bool = False) -> bool:
    met = must is None or (value <= must if at_most else value >= must)
    goal = "" if must is None else f"  {'<' if at_most else '>'}{must:g}{'' if met else ' MISS'}"
    print(f"{label} {value:7.3f}{goal}", flush=True)
    return met


def run_program(name: str, cases: list[Case], arguments: argparse.Namespace) -> bool:
    if name in ("runtime", "dlsym"):
        command = [arguments.program, name]
    else:
        command = [sys.executable, str(Path(__file__).with_name("frameworks.py")), name]
    launcher = [arguments.launcher, *(["--report"] if arguments.report else [])]
    all_met, ours = True, {}
    with started(command) as plain, started(launcher + command) as launched:
        for case in cases:
            busy = len(os.sched_getaffinity(0)) if case.name == "training" else arguments.busy
            with spinning_processes(busy):
                before, ours[case.name] = measure(case, [plain, launched])
            label = f"{name + ' ' + case.name:<32}{before * 1e3:11.4f}{ours[case.name] * 1e3:11.4f}"
            all_met &= judge(label, before / ours[case.name], None if arguments.busy else case.must)
    if {"save_one", "save_256"} <= ours.keys():
        ratio = ours["save_one"] / ours["save_256"]
        all_met &= judge(f"{'torch save_one over save_256':<54}", ratio, MOST_FOR_ONE_TENSOR, True)
    return all_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher", help="the path of cuferry-run")
    parser.add_argument("program", help="the path of plain_cuda")
    parser.add_argument("--busy", type=int, default=0, metavar="N", help="spinning processes (0)")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument("--only", default="", metavar="REGEX", help="run the cases that match")
    parser.add_argument("--report", action="store_true", help="pass --report to cuferry-run")
    arguments = parser.parse_args()

    print(f"{'case':<32}{'plain ms':>11}{'with it':>11}   times")
    all_met = True
    for name, cases in PROGRAMS.items():
        if chosen := [case for case in cases if re.search(arguments.only, f"{name} {case.name}")]:
            all_met &= run_program(name, chosen, arguments)
    return 1 if arguments.check and not all_met else 0


if __name__ == "__main__":
    sys.exit(main())
