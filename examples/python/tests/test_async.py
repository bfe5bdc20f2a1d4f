"""Asynchronous copies, and their transfers."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cuda_runtime
import numpy as np
import pytest
from tensors import DeviceMemory, assert_same, pattern

import cuferry


@pytest.fixture(autouse=True)
def warm_engine(cuda):
    """A first call may wait for the whole device, and so does freeing an earlier test's memory."""
    time.sleep(0.15)
    gc.collect()
    cuferry.prepare(0)


@pytest.mark.parametrize("nbytes", [8, 4 << 20])
@pytest.mark.parametrize("step", [1, -2])
def test_a_download_returns_at_once_and_keeps_its_place_in_the_stream(stream, nbytes, step):
    src, dst = DeviceMemory(np.zeros(nbytes, "B")), np.zeros(nbytes // abs(step), "B")
    cuda_runtime.delay(stream, 0.5)
    cuda_runtime.memset_async(src.address, 7, nbytes, stream)
    transfer = cuferry.copy_async(src.array(stream, lambda a: a[::step]), dst)
    cuda_runtime.memset_async(src.address, 9, nbytes, stream)
    assert isinstance(transfer, cuferry.Transfer) and not transfer.done()
    transfer.wait()
    assert transfer.done() and (dst == 7).all()


def test_later_work_on_the_stream_sees_a_batch_whose_handle_was_dropped(stream):
    values = pattern((40, 1000))
    memory, result = DeviceMemory(np.zeros_like(values)), np.zeros_like(values)
    cuda_runtime.delay(stream)
    cuferry.copy_batch_async(
        (values[i].copy(), memory.array(stream, lambda a, i=i: a[i])) for i in range(40)
    )
    cuferry.copy(memory.array(stream), result)
    assert_same(result, values)


def test_a_dropped_transfer_does_not_block_and_holds_its_tensors_until_it_ends(stream):
    src, dst = pattern((1 << 20,)), DeviceMemory(np.zeros(1 << 20, "f4"))
    alive, released = weakref.ref(src), threading.Event()
    weakref.finalize(src, released.set)
    cuda_runtime.delay(stream, 1)
    start = time.monotonic()
    cuferry.copy_async(src, dst.array(stream))
    del src
    assert time.monotonic() - start < 0.5
    time.sleep(0.2)
    assert alive() is not None
    assert released.wait(30)
    assert_same(dst.read(), pattern((1 << 20,)))


def test_a_kept_handle_lets_go_of_its_tensors(stream):
    src, dst = pattern((4,)), DeviceMemory(np.zeros(4, "f4"))
    alive = weakref.ref(src)
    cuda_runtime.delay(stream)
    transfer = cuferry.copy_async(src, dst.array(stream))
    del src
    transfer.wait()
    assert alive() is None


def test_a_batch_may_span_streams_and_producers(stream):
    values = pattern((3, 100))
    first, second = DeviceMemory(np.zeros(100, "f4")), DeviceMemory(np.zeros(100, "f4"))
    third = np.zeros(100, "f4")
    cuda_runtime.delay(stream)
    second.fill_late(7)
    destinations = [first.array(stream), second.tensor(), third]
    cuferry.copy_batch_async(zip(values, destinations, strict=True)).wait()
    assert_same(np.stack([first.read(), second.read(), third]), values)


def test_a_pair_on_two_streams_ends_in_the_call(stream):
    src, dst = DeviceMemory(np.zeros(8, "B")), DeviceMemory(np.zeros(8, "B"))
    cuda_runtime.delay(stream)
    cuda_runtime.memset_async(src.address, 7, 8, stream)
    assert cuferry.copy_async(src.array(stream), dst.tensor()).done()
    assert (dst.read() == 7).all()


def test_bad_input_raises_in_the_call(stream):
    with pytest.raises(ValueError, match=r"the source has shape \(3,\)"):
        cuferry.copy_async(pattern((3,)), DeviceMemory(pattern((4,))).array(stream))
    assert cuferry.copy_batch_async([]).done()


def test_many_threads_may_wait_for_one_transfer(stream):
    src, dst = DeviceMemory(pattern((1000,))), np.zeros(1000, "f4")
    cuda_runtime.delay(stream)
    transfer = cuferry.copy_async(src.array(stream), dst)

    def read_after_waiting(_):
        transfer.wait()
        return dst.copy()

    with ThreadPoolExecutor(4) as pool:
        for seen in pool.map(read_after_waiting, range(4)):
            assert_same(seen, src.initial)


def test_ctrl_c_stops_a_wait_but_not_the_transfer(stream):
    src, dst = DeviceMemory(pattern((1000,))), np.zeros(1000, "f4")
    cuda_runtime.delay(stream, 1.5)
    transfer = cuferry.copy_async(src.array(stream), dst)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            transfer.wait()
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert not transfer.done()
    transfer.wait()
    assert_same(dst, src.initial)


def start_with_a_bad_index(stream):
    """Only the GPU can find this fault, so it fails the transfer and not the call."""
    table, dst = DeviceMemory(pattern((4, 8))), DeviceMemory(pattern((2, 8)))
    indices = DeviceMemory(np.array([1, 4]))
    cuda_runtime.delay(stream)
    picked = cuferry.rows(table.array(stream), indices.array(stream))
    return cuferry.copy_async(picked, dst.array(stream))


def test_each_wait_raises_a_failure(stream, capfd):
    transfer = start_with_a_bad_index(stream)
    for _ in range(2):
        with pytest.raises(ValueError, match="index"):
            transfer.wait()
    assert transfer.done()
    del transfer
    time.sleep(0.2)
    assert capfd.readouterr().err == ""


def test_a_failure_that_nobody_waited_for_is_printed(stream, capfd):
    start_with_a_bad_index(stream)
    printed, deadline = "", time.monotonic() + 30
    while "index" not in printed and time.monotonic() < deadline:
        time.sleep(0.05)
        printed += capfd.readouterr().err
    assert "index" in printed


EXITING = """
import atexit, os, sys
import cuda_runtime, cuferry
import numpy as np
from tensors import DeviceMemory

memory, stream = DeviceMemory(np.full(4 << 20, 7, "B")), cuferry._native.create_stream(0)
cuferry.prepare(0)

def start():
    cuda_runtime.delay(stream, 0.4)
    return cuferry.copy_async(memory.array(stream), np.memmap(sys.argv[1], "B", "w+", 0, 4 << 20))
"""
ENDINGS = {
    "dropped": "start()",
    "kept": "transfer = start()",
    "started_at_exit": "atexit.register(start)",
    "forked": "start()\nif os.fork() == 0: sys.exit()\nassert os.wait()[1] == 0",
}


def run_program(program, argument):
    search_path = [str(Path(__file__).parent), str(Path(cuferry.__file__).parents[1])]
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", program, argument],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_a_program_may_exit_while_a_copy_runs(tmp_path, ending):
    result = run_program(EXITING + ending, tmp_path / "f")
    assert (result.returncode, result.stderr) == (0, "")
    assert (np.fromfile(tmp_path / "f", "B") == 7).all()


DAEMON = """
import sys, threading
import cuda_runtime, cuferry
import numpy as np
from tensors import DeviceMemory

memory, stream = DeviceMemory(np.zeros(1 << 20, "B")), cuferry._native.create_stream(0)
host, device, started = np.zeros(1 << 20, "B"), memory.array(stream), threading.Event()

def repeat():
    while True:
        {}
        started.set()

threading.Thread(target=repeat, daemon=True).start()
started.wait()
"""
DAEMON_CALLS = {
    "copy": "cuferry.copy(host, device)",
    "wait": "cuferry.copy_async(host, device).wait()",
    "save": "cuferry.save(sys.argv[1], {'x': host}, sync=False)",
}


@pytest.mark.parametrize("call", DAEMON_CALLS.values(), ids=DAEMON_CALLS)
def test_a_program_may_exit_while_a_daemon_thread_is_in_a_call(tmp_path, call):
    result = run_program(DAEMON.format(call), tmp_path / "f")
    assert result.returncode == 0, result.stderr
