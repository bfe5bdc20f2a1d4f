"""Streams, the GIL, threads and fork."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import cuda_runtime
import numpy as np
import pytest
from tensors import DeviceMemory, assert_same, pattern

import cuferry
from cuferry import _native

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.mark.parametrize("nbytes", [8, 4 << 20])
@pytest.mark.parametrize("step", [1, -2])
def test_a_source_is_read_after_its_pending_work(nbytes, step):
    src = DeviceMemory(np.zeros(nbytes, "B"))
    src.fill_late(7)
    assert (cuferry.to_numpy(src.tensor(lambda a: a[::step])) == 7).all()


@pytest.mark.parametrize("nbytes", [8, 4 << 20])
def test_a_destination_is_written_after_its_pending_work(nbytes):
    src, dst = pattern((nbytes,), "B"), DeviceMemory(np.zeros(nbytes, "B"))
    dst.fill_late(7)
    cuferry.copy(src, dst.tensor())
    assert_same(dst.read(), src)


def test_a_copy_follows_the_work_on_both_devices(two_devices):
    src, dst = DeviceMemory(np.zeros(8, "B"), 1), DeviceMemory(np.zeros(8, "B"), 0)
    src.fill_late(7)
    cuferry.copy(src.tensor(), dst.tensor())
    assert (dst.read() == 7).all()


def test_files_follow_pending_work(tmp_path):
    memory = DeviceMemory(np.zeros(8, "B"))
    memory.fill_late(7)
    cuferry.save(tmp_path / "f", {"x": memory.tensor()})
    memory.fill_late(9)
    cuferry.load(tmp_path / "f", {"x": memory.tensor()})
    assert (memory.read() == 7).all()


def lets_other_threads_run(slow_call):
    ticks, done = [], threading.Event()

    def tick():
        while not done.wait(0.005):
            ticks.append(time.monotonic())

    with ThreadPoolExecutor() as pool:
        pool.submit(tick)
        try:
            start = time.monotonic()
            slow_call()
            end = time.monotonic()
        finally:
            done.set()
    return any(start + 0.05 < each < end - 0.05 for each in ticks)


@pytest.mark.parametrize("name", ["wait", "write_file", "read_file"])
def test_other_threads_run_during_a_native_call(name, tmp_path):
    # A public call waits for the stream first, which would hide a later step that kept the GIL.
    device = DeviceMemory(pattern((64,), "B"))
    (tmp_path / "in").write_bytes(bytes(64))
    stream = _native.create_stream(0)
    with open(tmp_path / "in", "rb") as file:
        arguments = {
            "wait": (),
            "write_file": (str(tmp_path / "out"), [(device.address, 0, 64)], False),
            "read_file": (file.fileno(), [(device.address, 0, 64)]),
        }[name]
        cuda_runtime.delay(stream, 0.3)
        assert lets_other_threads_run(lambda: getattr(_native, name)(*arguments, stream))


WAITING_CALLS = {
    "copy": lambda memory: cuferry.copy(memory.tensor(), np.empty(64, "B")),
    "strided": lambda memory: cuferry.copy(memory.tensor(), np.empty(64, "B")[::-1]),
    "to_numpy": lambda memory: cuferry.to_numpy(memory.tensor()),
    "wait": lambda memory: cuferry.copy_async(memory.tensor(), np.empty(64, "B")).wait(),
}


@pytest.mark.parametrize("call", WAITING_CALLS.values(), ids=WAITING_CALLS)
def test_other_threads_run_while_a_copy_waits(call):
    memory = DeviceMemory(pattern((64,), "B"))
    memory.fill_late(7)
    assert lets_other_threads_run(lambda: call(memory))


def test_threads_copy_side_by_side():
    def round_trips(seed, device):
        for i in range(5):
            values = pattern((300_000,), seed=10 * seed + i)
            cuferry.copy(values, device.tensor())
            assert_same(cuferry.to_numpy(device.tensor()), values)

    devices = [DeviceMemory(pattern((300_000,))) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(round_trips, range(4), devices))


FORKING = """
import os, sys
import cuferry

cuferry.save(sys.argv[1], {"x": b"parent"})
if os.fork() == 0:
    print(bytes(cuferry.to_numpy(b"host copies work")).decode())
    try:
        cuferry.save(sys.argv[1], {"x": b"child"})
    except (OSError, RuntimeError):
        print("the GPU is refused")
    sys.exit()
assert os.wait()[1] == 0
print(bytes(cuferry.load(sys.argv[1])["x"]).decode())
"""


def test_a_forked_child_gets_host_copies_and_errors(tmp_path):
    command = [sys.executable, "-c", FORKING, tmp_path / "f"]
    output = subprocess.check_output(command, text=True, timeout=60)
    assert output.splitlines() == ["host copies work", "the GPU is refused", "parent"]
