"""Times cuferry beside PyTorch, CuPy, JAX and safetensors, on one GPU and in one run."""

import argparse
import ctypes
import json
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cupy
import jax
import ml_dtypes
import numpy as np
import safetensors.torch
import torch

import cuferry
from benchmark_common import spinning_processes

TENSORS = 256
COLUMNS = 4096


@dataclass
class Contender:
    """Only `run` is timed. It gets what `prepare` returns, and `result` gets what it returns."""

    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None
    result: Callable[[Any], Any] = lambda returned: returned


@dataclass
class Case:
    name: str
    expected: Any  # A device tensor that has the bytes of every result.
    contenders: dict[str, Contender]
    must: float | None = None  # How many times as fast as PyTorch cuferry has to be.


def as_numpy(host: Any) -> Any:
    return host.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def as_cupy(device: Any) -> Any:
    return cupy.from_dlpack(device.view(torch.int16))


def as_state(tensor: Any) -> dict[str, Any]:
    return {f"layer.{i:03}": part.clone() for i, part in enumerate(tensor.chunk(TENSORS))}


def copied(src: Any, dst: Any) -> Any:
    cuferry.copy(src, dst)
    return dst


def jax_to_host(on_device: Any) -> Contender:
    # A JAX array keeps its host copy, so each round needs a new one.
    return Contender(
        jax.device_get,
        prepare=lambda: jax.block_until_ready(jax.tree.map(jax.numpy.copy, on_device)),
    )


def tensor_cases(device: Any, host: Any) -> Iterator[Case]:
    array = as_numpy(host)
    yield Case(
        "up, to new memory",
        device,
        {
            "cuferry": Contender(lambda _: copied(host, torch.empty_like(host, device="cuda"))),
            "PyTorch": Contender(lambda _: host.cuda()),
            "CuPy": Contender(lambda _: cupy.asarray(array.view("int16"))),
            "JAX": Contender(lambda _: jax.device_put(array).block_until_ready()),
        },
        must=4,
    )
    in_cupy = as_cupy(device)
    yield Case(
        "down, to new memory",
        device,
        {
            "cuferry": Contender(lambda _: cuferry.to_numpy(device)),
            "PyTorch": Contender(lambda _: device.cpu()),
            "CuPy": Contender(lambda _: in_cupy.get()),
            "JAX": jax_to_host(jax.device_put(array)),
        },
        must=12,
    )
    used = torch.zeros_like(host)
    yield Case(
        "down, to used memory",
        device,
        {
            "cuferry": Contender(lambda _: copied(device, used)),
            "PyTorch": Contender(lambda _: used.copy_(device)),
            "CuPy": Contender(lambda _: in_cupy.get(out=used.view(torch.int16).numpy())),
        },
    )
    yield Case(
        "a quarter of the columns down",
        device[:, ::4].contiguous(),
        {
            "cuferry": Contender(lambda _: cuferry.to_numpy(device[:, ::4])),
            "PyTorch": Contender(lambda _: device[:, ::4].cpu()),
            "CuPy": Contender(lambda _: in_cupy[:, ::4].get()),
        },
    )


def state_cases(device: Any, host: Any) -> Iterator[Case]:
    state, host_state = as_state(device), as_state(host)
    in_cupy = [as_cupy(tensor) for tensor in state.values()]
    yield Case(
        f"{TENSORS} tensors down, to new memory",
        device,
        {
            "cuferry": Contender(lambda _: cuferry.to_numpy(state)),
            "PyTorch": Contender(lambda _: {name: each.cpu() for name, each in state.items()}),
            "CuPy": Contender(lambda _: [each.get() for each in in_cupy]),
            "JAX": jax_to_host(jax.device_put([as_numpy(each) for each in host_state.values()])),
        },
        must=10,
    )
    used = [torch.zeros_like(tensor) for tensor in state.values()]
    pairs = list(zip(host_state.values(), used, strict=True))
    yield Case(
        f"{TENSORS} tensors up, to used memory",
        device,
        {
            "cuferry": Contender(lambda _: cuferry.copy_batch(pairs), result=lambda _: used),
            "PyTorch": Contender(lambda _: [dst.copy_(src) for src, dst in pairs]),
        },
    )


def file_cases(device: Any, folder: Path) -> Iterator[Case]:
    state, path = as_state(device), folder / "model.safetensors"

    def load_with_safetensors(_: object) -> Any:
        return safetensors.torch.load_file(path, "cuda")

    def load_with_cuferry(_: object) -> Any:
        loaded = {name: torch.empty_like(tensor) for name, tensor in state.items()}
        cuferry.load(path, loaded)
        return loaded

    def saving(save: Callable[[Any], None]) -> Contender:
        return Contender(save, lambda: path.unlink(missing_ok=True), load_with_safetensors)

    # safetensors doesn't sync, so neither does cuferry here.
    yield Case(
        f"save {TENSORS} tensors, unsynced",
        device,
        {
            "cuferry": saving(lambda _: cuferry.save(path, state, sync=False)),
            "safetensors": saving(lambda _: safetensors.torch.save_file(state, path)),
        },
    )
    yield Case(
        f"load {TENSORS} tensors, cached",
        device,
        {"cuferry": Contender(load_with_cuferry), "safetensors": Contender(load_with_safetensors)},
    )


def check_and_clear(result: Any, expected: Any) -> bool:
    """Compares without cuferry. Clearing keeps the next contender from inheriting right bytes."""
    if isinstance(result, dict):
        result = [result[name] for name in sorted(result)]
    parts = []
    for part in result if isinstance(result, list) else [result]:
        if isinstance(part, np.ndarray):
            # JAX's results are read-only, which PyTorch warns of.
            with warnings.catch_warnings(action="ignore"):
                tensor = torch.from_numpy(part.view("int16"))
            writable = part.flags.writeable
        else:
            tensor = torch.from_dlpack(part).view(torch.int16)
            writable = not isinstance(part, jax.Array)
        parts.append(tensor.to("cuda", copy=True))
        if writable:
            tensor.zero_()
    return bool(torch.equal(torch.cat(parts), expected.view(torch.int16)))


def measure(case: Case, rounds: int) -> dict[str, float]:
    """Each contender's median in GB/s. They take turns, after a round that warms up and checks."""
    for name, contender in case.contenders.items():
        returned = contender.run(contender.prepare())
        torch.cuda.synchronize()
        if not check_and_clear(contender.result(returned), case.expected):
            sys.exit(f"{case.name}: {name} gave wrong bytes")
        torch.cuda.synchronize()
        del returned

    seconds: dict[str, list[float]] = {name: [] for name in case.contenders}
    for _ in range(rounds):
        for name, contender in case.contenders.items():
            prepared = contender.prepare()
            # Otherwise malloc may hand out an earlier round's pages, which are not new memory.
            ctypes.CDLL(None).malloc_trim(0)
            torch.cuda.synchronize()
            start = time.perf_counter()
            returned = contender.run(prepared)
            torch.cuda.synchronize()
            seconds[name].append(time.perf_counter() - start)
            del returned, prepared
    return {
        name: case.expected.nbytes / statistics.median(times) / 1e9
        for name, times in seconds.items()
    }


def report(case: Case, rates: dict[str, float]) -> bool:
    """Prints a case, and tells whether it met its target."""
    met = case.must is None or rates["cuferry"] >= case.must * rates["PyTorch"]
    print(case.name)
    for name, rate in rates.items():
        line = f"  {name:<12}{rate:7.3f} GB/s"
        if name != "cuferry":
            line += f"   cuferry is {rates['cuferry'] / rate:5.2f} x"
        if name == "PyTorch" and case.must is not None:
            line += f", and must be {case.must:g} x: {'met' if met else 'MISSED'}"
        print(line, flush=True)
    return met


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--busy", type=int, default=0, metavar="N", help="spinning processes (0)")
    parser.add_argument("--check", action="store_true", help="fail if a target is missed")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    parser.add_argument("--folder", type=Path, help="for the files (default: the temporary one)")
    parser.add_argument("--mib", type=int, default=1024, help="the size, an even number (1024)")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contender (5)")
    arguments = parser.parse_args()
    if arguments.mib < 2 or arguments.mib % 2 or arguments.rounds < 1:
        parser.error("--mib must be positive and even, and --rounds positive")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    # JAX reads this on its first use, and would take most of the GPU's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if not torch.cuda.is_available() or jax.default_backend() != "gpu":
        sys.exit("PyTorch and JAX must both see a GPU")

    rows = (arguments.mib << 20) // (2 * COLUMNS)
    device = torch.randn(rows, COLUMNS, dtype=torch.bfloat16, device="cuda")
    host = device.cpu()
    cuferry.prepare(device.device.index)
    gpu = torch.cuda.get_device_name()
    print(f"{gpu}, {arguments.mib} MiB of bfloat16, medians of {arguments.rounds}")

    figures, all_met = {}, True
    with (
        tempfile.TemporaryDirectory(dir=arguments.folder) as folder,
        spinning_processes(arguments.busy),
    ):
        for cases in (
            tensor_cases(device, host),
            state_cases(device, host),
            file_cases(device, Path(folder)),
        ):
            for case in cases:
                figures[case.name] = measure(case, arguments.rounds)
                all_met &= report(case, figures[case.name])
    if arguments.json:
        record = {"gpu": gpu, "mib": arguments.mib, "gigabytes_per_second": figures}
        arguments.json.write_text(json.dumps(record, indent=2) + "\n")
    return 1 if arguments.check and not all_met else 0


if __name__ == "__main__":
    sys.exit(main())
