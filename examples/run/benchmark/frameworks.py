"""Ordinary uses of PyTorch, CuPy and JAX, on 1 GiB, for compare.py. It knows nothing of cuferry."""

import ctypes
import functools
import os
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ELEMENTS = 1 << 28

# The elements that are checked: two of every page, which keeps the check shorter than the case.
SAMPLE = slice(None, None, 509)

# A case prepares its inputs, and gives the step to time. That step's result is checked.
Case = Callable[[], Callable[[], Any]]


@functools.cache
def numbers() -> Any:
    return np.random.default_rng(1).integers(1 << 30, size=ELEMENTS, dtype=np.int32)


def checksum(array: Any) -> int:
    return zlib.crc32(np.ascontiguousarray(array))


def torch_cases(folder: Path) -> tuple[dict[str, Case], Callable[[Any], int]]:
    import safetensors.torch
    import torch

    host = torch.from_numpy(numbers()).clone()
    device = host.cuda()
    parts = {str(i): part.clone() for i, part in enumerate(device.chunk(256))}
    torch.manual_seed(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048, device="cuda") for _ in range(64)))
    path = folder / "saved"

    def saving(value: Any) -> Callable[[], Any]:
        path.unlink(missing_ok=True)
        return lambda: (torch.save(value, path), path)[1]

    def loading() -> Callable[[], Any]:
        saving(device)()
        return lambda: torch.load(path)

    def loading_safetensors() -> Callable[[], Any]:
        safetensors.torch.save_file(parts, path)
        return lambda: safetensors.torch.load_file(path, "cuda")

    def digest(result: Any) -> int:
        if isinstance(result, Path):
            result = torch.load(result, map_location="cpu", mmap=True)
        tensors = [result[key] for key in sorted(result)] if isinstance(result, dict) else [result]
        return checksum(torch.cat([each.flatten()[SAMPLE].cpu() for each in tensors]).numpy())

    return {
        "cuda": lambda: host.cuda,
        "cpu": lambda: device.cpu,
        "model_down_and_up": lambda: lambda: model.cpu().cuda().state_dict(),
        "save_one": lambda: saving(device),
        "save_256": lambda: saving(parts),
        "load": loading,
        "safetensors_load": loading_safetensors,
        "training": training,
    }, digest


@functools.cache
def training() -> Callable[[], Any]:
    """An epoch on batches of 3 MiB from DataLoader workers. Its result is the losses' bits."""
    import torch

    torch.use_deterministic_algorithms(True)
    torch.manual_seed(2)
    data = torch.utils.data.TensorDataset(torch.randn(6400, 12288), torch.randint(10, (6400,)))
    loader = torch.utils.data.DataLoader(data, 64, num_workers=4, persistent_workers=True)
    layers = torch.nn.Linear(12288, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 10)
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def epoch() -> Any:
        losses = []
        for inputs, labels in loader:
            outputs = model(inputs.to("cuda", non_blocking=True))
            loss = torch.nn.functional.cross_entropy(outputs, labels.to("cuda", non_blocking=True))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(zlib.crc32(np.array(losses)))

    return epoch


def cupy_cases(_: Path) -> tuple[dict[str, Case], Callable[[Any], int]]:
    import cupy

    device = cupy.asarray(numbers())

    def setting() -> Callable[[], Any]:
        target = cupy.zeros_like(device)
        return lambda: (target.set(numbers()), target)[1]

    return {
        "set": setting,
        "get": lambda: device.get,
        "asarray": lambda: lambda: cupy.asarray(numbers()),
    }, lambda result: checksum(cupy.asnumpy(result[SAMPLE]))


def jax_cases(_: Path) -> tuple[dict[str, Case], Callable[[Any], int]]:
    import jax

    def put() -> Any:
        return jax.device_put(numbers()).block_until_ready()

    # A JAX array keeps its host copy, so each round needs a new one.
    return {
        "device_put": lambda: put,
        "device_get": lambda: functools.partial(jax.device_get, put()),
    }, lambda result: checksum(np.asarray(result[SAMPLE]))


def synchronize(framework: str) -> None:
    if framework == "torch":
        sys.modules["torch"].cuda.synchronize()
    elif framework == "cupy":
        sys.modules["cupy"].cuda.runtime.deviceSynchronize()


def main(framework: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    make = {"torch": torch_cases, "cupy": cupy_cases, "jax": jax_cases}[framework]
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        cases, digest = make(Path(folder))
        for line in sys.stdin:
            step = cases[line.strip()]()
            # Otherwise malloc may hand out an earlier round's pages, which are not new memory.
            ctypes.CDLL(None).malloc_trim(0)
            synchronize(framework)
            time.sleep(0.05)  # The threads that checked the last result spin for a while.
            start = time.perf_counter()
            result = step()
            synchronize(framework)
            seconds = time.perf_counter() - start
            checked = digest(result)
            del step, result
            print(seconds, checked, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
