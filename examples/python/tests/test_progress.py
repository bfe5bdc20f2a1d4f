"""Progress reports, and stopping a load or a save."""

import os
import signal

import cuda_runtime
import pytest
from tensors import DeviceMemory, assert_same, pattern

import cuferry

pytestmark = pytest.mark.usefixtures("cuda")

VALUES = pattern((24 << 20,), "B")


def test_a_function_is_told_the_bytes_that_are_done(path):
    saved, loaded = [], []
    cuferry.save(path, {"x": VALUES}, sync=False, progress=lambda *report: saved.append(report))
    cuferry.load(path, progress=lambda *report: loaded.append(report))
    for reports, total in [(saved, path.stat().st_size), (loaded, VALUES.nbytes)]:
        assert reports == sorted(reports)
        assert reports[-1] == (total, total)


def test_a_bar_goes_to_standard_error(path, capsys):
    cuferry.save(path, {"x": VALUES}, sync=False)
    assert capsys.readouterr() == ("", "")
    cuferry.load(path, progress=True)
    assert capsys.readouterr().err.startswith("model.safetensors 100% |###")


def test_an_exception_from_the_last_report_keeps_the_old_file(path):
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError):
        cuferry.save(path, {"x": VALUES}, progress=lambda done, total: 1 / (total - done))
    assert path.read_bytes() == b"old"
    assert os.listdir(path.parent) == [path.name]


@pytest.fixture
def ctrl_c_during(monkeypatch):
    """Has the timer's signal act as Ctrl-C, while a native call waits for its delayed stream."""

    def arrange(name, stream_position):
        real = getattr(cuferry._native, name)

        def interrupted(*arguments):
            cuda_runtime.delay(arguments[stream_position], 0.5)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            real(*arguments)

        monkeypatch.setattr(cuferry._native, name, interrupted)

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    yield arrange
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


def test_ctrl_c_stops_a_save_and_keeps_the_old_file(path, ctrl_c_during):
    path.write_bytes(b"old")
    ctrl_c_during("write_file", 3)
    with pytest.raises(KeyboardInterrupt):
        cuferry.save(path, {"x": DeviceMemory(VALUES).tensor()})
    assert path.read_bytes() == b"old"


def test_ctrl_c_stops_a_load_before_its_next_report(path, ctrl_c_during, monkeypatch):
    cuferry.save(path, {"x": VALUES}, sync=False)
    ctrl_c_during("read_file", 2)
    reports = []
    with pytest.raises(KeyboardInterrupt):
        cuferry.load(path, progress=lambda *report: reports.append(report))
    assert reports == []
    monkeypatch.undo()
    assert_same(cuferry.load(path)["x"], VALUES)
