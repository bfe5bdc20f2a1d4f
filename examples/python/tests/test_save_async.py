"""Saves that run while the program goes on."""

import os
import subprocess
import sys
from pathlib import Path

import cuda_runtime
import numpy as np
import pytest
from tensors import DeviceMemory, assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture
def late_stream(monkeypatch):
    """Keeps the stream of each asynchronous save busy for a while before the save's copies."""
    real = cuferry._native.write_file_async

    def delayed(path, entries, sync, stream, keep_alive):
        cuda_runtime.delay(stream, 0.5)
        return real(path, entries, sync, stream, keep_alive)

    monkeypatch.setattr(cuferry._native, "write_file_async", delayed)


def test_the_file_has_the_values_of_the_moment_of_the_call(path, late_stream):
    host, device = pattern((300, 50), seed=1), DeviceMemory(pattern((1 << 20,), seed=2))
    tree = {"host": host, "columns": host[:, ::2], "device": device.tensor(), "log": [1]}
    saving = cuferry.save_async(path, tree, metadata={"run": "7"})
    assert not saving.done()
    host[:] = 0
    tree["log"].append(2)
    saving.wait()
    loaded = cuferry.load(path)
    assert_same(loaded["host"], pattern((300, 50), seed=1))
    assert_same(loaded["columns"], pattern((300, 50), seed=1)[:, ::2])
    assert_same(loaded["device"], device.initial)
    assert (loaded["log"], cuferry.metadata(path)) == ([1], {"run": "7"})


def test_a_load_follows_the_pending_saves_of_its_file(path, late_stream):
    for step, where in enumerate([path.parent, path]):
        cuferry.save_async(path, {"step": step, "x": np.full(3, step)})
        loaded = cuferry.load(where)
        assert (loaded["step"], loaded["x"].tolist()) == (step, [step] * 3)


def test_a_missing_folder_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        cuferry.save_async(tmp_path / "a" / "b", {"x": b"1"}).wait()


def test_a_dropped_save_finishes_before_the_interpreter_exits(path):
    program = "import cuferry, sys; cuferry.save_async(sys.argv[1], {'x': b'7' * (64 << 20)})"
    subprocess.run([sys.executable, "-c", program, path], check=True, timeout=120)
    assert_same(cuferry.load(path)["x"], np.full(64 << 20, ord("7"), "B"))


FAILING_SAVE = """
import cuferry, resource, sys
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
cuferry.save_async(sys.argv[1], {"x": bytes(1 << 20)})
"""


def test_a_save_that_fails_unwatched_is_reported(path):
    path.write_bytes(b"old")
    command = [sys.executable, "-c", FAILING_SAVE, path]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert ended.returncode == 1
    assert "File too large" in ended.stderr
    assert path.read_bytes() == b"old"


LATE_FAILURE = """
import contextlib, multiprocessing, pathlib, shutil, sys, time
import cuda_runtime, cuferry

def delayed(path, entries, sync, stream, keep_alive, real=cuferry._native.write_file_async):
    cuda_runtime.delay(stream, 1)
    return real(path, entries, sync, stream, keep_alive)

def train(folder, ending):
    global saving
    folder.mkdir()
    # A first call may wait for the whole device.
    cuferry.save_async(folder / "first", {"x": bytes(8)}).wait()
    cuferry._native.write_file_async = delayed
    saving = cuferry.save_async(folder / "last", {"x": bytes(8)})
    shutil.rmtree(folder)
    if ending == "dropped":
        del saving
    elif ending == "waited":
        time.sleep(1.3)
        with contextlib.suppress(OSError):
            saving.wait()

arguments = pathlib.Path(sys.argv[1]), sys.argv[2]
if sys.argv[3] == "main":
    train(*arguments)
else:
    child = multiprocessing.get_context("fork").Process(target=train, args=arguments)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


@pytest.mark.parametrize("process", ["main", "forked"])
@pytest.mark.parametrize("ending", ["kept", "dropped", "waited"])
def test_a_save_that_fails_later_sets_the_status_unless_it_is_waited_for(tmp_path, ending, process):
    search_path = [str(Path(__file__).parent), str(Path(cuferry.__file__).parents[1])]
    ended = subprocess.run(
        [sys.executable, "-c", LATE_FAILURE, tmp_path / "gone", ending, process],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert "Traceback" not in ended.stderr
    if ending == "waited":
        assert ended.returncode == 0
    else:
        assert (ended.returncode, ended.stderr.count("No such file")) == (1, 1)


def test_cupy_s_arrays_are_read_in_the_order_of_its_current_stream(gpu, path):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        array = cupy.zeros(1 << 20, "B")
        cuferry.save_async(path, {"x": array}).wait()
        cuda_runtime.delay(stream.ptr, 0.5)
        cuda_runtime.memset_async(array.data.ptr, 1, array.nbytes, stream.ptr)
        saving = cuferry.save_async(path, {"x": array})
        assert not stream.done
        cuda_runtime.memset_async(array.data.ptr, 2, array.nbytes, stream.ptr)
        saving.wait()
    assert (cuferry.load(path)["x"] == 1).all()
