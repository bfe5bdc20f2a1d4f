"""Times the copies of a training loop on one GPU, beside the target for each figure."""

import argparse
import contextlib
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import cuferry
import cuferry.torch
from benchmark_common import (
    Row,
    checked_arguments,
    conclude,
    link_seconds,
    new_model,
    new_parser,
    require_same,
    spinning_processes,
    timed,
)

Pairs = list[tuple[Any, Any]]


def race(rounds: int, *contenders: Callable[[], object]) -> list[float]:
    """Each contender's median time. They take turns, after a round that warms up."""
    turns = [[timed(contender)[0] for contender in contenders] for _ in range(1 + rounds)]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def new_pairs(sizes: list[int], way: str) -> Pairs:
    """Random sources and zeroed destinations of these sizes in bytes. The host's are pageable."""
    source, target = ("cpu", "cuda") if way == "up" else ("cuda", "cpu")
    values = torch.randint(1, 256, (sum(sizes),), dtype=torch.uint8, device="cuda").to(source)
    return [(each.clone(), torch.zeros_like(each, device=target)) for each in values.split(sizes)]


def require_copied(pairs: Pairs) -> None:
    sources, destinations = (torch.cat(side).cuda() for side in zip(*pairs, strict=True))
    require_same({"all": destinations}, {"all": sources})


def loop_by_cuferry(pairs: Pairs) -> None:
    for src, dst in pairs:
        cuferry.copy(src, dst)


def loop_by_torch(pairs: Pairs) -> None:
    for src, dst in pairs:
        dst.copy_(src)


def non_blocking_loop_by_torch(pairs: Pairs) -> None:
    for src, dst in pairs:
        dst.copy_(src, non_blocking=True)


def single_rows(rounds: int) -> Iterator[Row]:
    """With 1,000 calls, a row's milliseconds are the microseconds of one."""
    for kib in (1, 4, 16, 64, 256, 1024):
        for way in ("up", "down"):
            pairs = new_pairs([kib << 10], way)
            loop_by_cuferry(pairs)
            require_copied(pairs)
            calls = 100 * pairs
            ours, theirs = race(
                rounds, partial(loop_by_cuferry, calls), partial(loop_by_torch, calls)
            )
            yield Row(f"1,000 x copy, {kib} KiB {way}", 10 * ours, "copy_", 10 * theirs, 0.67, 1)


def batch_rows(rounds: int, prepared: bool) -> Iterator[Row]:
    chooser = random.Random(0)
    sizes = {"1 to 64": [chooser.randint(1, 64) << 10 for _ in range(1000)]}
    if prepared:
        sizes |= {str(kib): [kib << 10] * 1000 for kib in (1, 16, 64)}
    for label, each in sizes.items():
        for way in ("up", "down"):
            pairs = new_pairs(each, way)
            cuferry.copy_batch(pairs)
            require_copied(pairs)
            copies = cuferry.copy_batch, loop_by_torch, non_blocking_loop_by_torch
            ours, *theirs = race(rounds, *(partial(copy, pairs) for copy in copies))
            name = f"1,000 of {label} KiB {way}" + ("" if prepared else ", unprepared")
            yield Row(name, ours, "the best loop", min(theirs), 2, 5)


def async_rows() -> Iterator[Row]:
    """How long the call takes while its stream has about 50 ms of work to do."""
    for kib in (4, 4096):
        for way in ("up", "down"):
            pairs = new_pairs([kib << 10] * 20, way)
            cuferry.copy_async(*new_pairs([kib << 10], way)[0]).wait()
            torch.cuda._sleep(100_000_000)
            seconds = []
            for src, dst in pairs:
                start = time.perf_counter()
                transfer = cuferry.copy_async(src, dst)
                seconds.append(time.perf_counter() - start)
            transfer.wait()
            require_copied(pairs)
            name = f"1,000 x copy_async, {kib} KiB {way}"
            yield Row(name, 1000 * statistics.median(seconds), "1 ms a call", 1, 1, 33)


def image_rows(rounds: int) -> Iterator[Row]:
    """An interleaved image goes into planes, with its channels reversed."""
    image = np.random.default_rng(0).integers(256, size=(1080, 1920, 3), dtype=np.uint8)
    planes = torch.zeros(3, 1080, 1920, dtype=torch.uint8, device="cuda")
    flat = torch.zeros(image.shape, dtype=torch.uint8, device="cuda")

    def by_torch() -> Any:
        return torch.from_numpy(image).cuda().flip(2).permute(2, 0, 1).contiguous()

    ours, theirs, plain = race(
        rounds,
        lambda: cuferry.copy(image[..., ::-1].transpose(2, 0, 1), planes),
        by_torch,
        lambda: cuferry.copy(image, flat),
    )
    require_same({"planes": planes}, {"planes": by_torch()})
    yield Row("an image into reversed planes", ours, "PyTorch", theirs, None)
    yield Row("an image into reversed planes", ours, "a flat copy", plain, None)


def model_rows(rounds: int, layers: int, idle: bool) -> Iterator[Row]:
    weights = new_model(layers)
    model = torch.nn.ParameterList(each.clone() for each in weights.values())
    link = link_seconds(weights)
    turns = [
        [timed(cuferry.to, model, device)[0] for device in ("cpu", "cuda")]
        for _ in range(1 + rounds)
    ]
    require_same(dict(zip(weights, model, strict=True)), weights)
    down, up = (statistics.median(times) for times in zip(*turns[1:], strict=True))
    yield Row("a model to the host", down, "the link", link["the link down"], None)
    yield Row("a model to the GPU", up, "the link", link["the link up"], None)
    targets = (0.75, 0.95) if idle else (None, None)
    yield Row("a model to the host and back", down + up, "the link", sum(link.values()), *targets)


def offload_rows(rounds: int) -> Iterator[Row]:
    torch.manual_seed(0)
    width = 4096
    layers = [
        module
        for _ in range(4)
        for module in (
            torch.nn.LayerNorm(width, device="cuda"),
            torch.nn.Linear(width, 4 * width, device="cuda"),
            torch.nn.GELU(),
            torch.nn.Linear(4 * width, width, device="cuda"),
        )
    ]
    model = torch.nn.Sequential(*layers).bfloat16()
    batch = torch.randn(4096, width, dtype=torch.bfloat16, device="cuda")

    def step(context: Callable[[], Any]) -> dict[str, Any]:
        model.zero_grad()
        with context():
            loss = model(batch).square().mean()
        loss.backward()
        return {name: each.grad for name, each in model.named_parameters()}

    offload = cuferry.torch.offload_activations
    save_on_cpu = partial(torch.autograd.graph.save_on_cpu, pin_memory=True)
    require_same(step(offload), step(contextlib.nullcontext))
    contexts = offload, save_on_cpu, contextlib.nullcontext
    ours, theirs, plain = race(rounds, *(partial(step, context) for context in contexts))
    yield Row("a step with offload_activations", ours, "save_on_cpu", theirs, 1, 1.3)
    yield Row("a step with offload_activations", ours, "no offloading", plain, None)


def prepared_rows(arguments: argparse.Namespace, idle: bool) -> Iterator[Row]:
    yield from single_rows(arguments.rounds)
    yield from batch_rows(arguments.rounds, prepared=True)
    yield from async_rows()
    yield from image_rows(arguments.rounds)
    yield from model_rows(min(arguments.rounds, 3), arguments.layers, idle)
    yield from offload_rows(min(arguments.rounds, 3))


def parse_arguments() -> argparse.Namespace:
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contender (5)")
    return checked_arguments(parser)


def main() -> int:
    arguments = parse_arguments()
    # Beside spinning processes, PyTorch's threads would take minutes to fill the small tensors.
    torch.set_num_threads(1)
    results: dict[int, list[Row]] = {busy: [] for busy in arguments.busy}

    def report(rows_for: Callable[[bool], Iterator[Row]]) -> None:
        for busy, rows in results.items():
            print(f"{torch.cuda.get_device_name()}, beside {busy} spinning processes")
            with spinning_processes(busy):
                for row in rows_for(busy == 0):
                    rows.append(row)
                    print(row, flush=True)

    report(lambda _: batch_rows(arguments.rounds, prepared=False))
    cuferry.prepare(torch.cuda.current_device())
    report(partial(prepared_rows, arguments))
    return conclude(results, arguments)


if __name__ == "__main__":
    sys.exit(main())
