"""Saving and loading the state of PyTorch's training."""

import threading

import numpy as np
import pytest
from handmade_files import field, file_of
from tensors import DTYPES, assert_same, pattern

import cuferry
from cuferry import _change_watch, _conversion, _new_tensors

torch = pytest.importorskip("torch")

# About a third of a second on a GPU of 2 GHz.
BUSY_CYCLES = 600_000_000


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    request.getfixturevalue("gpu" if request.param == "cuda" else "cuda")
    return request.param


class Training:
    def __init__(self, device, seed, **options):
        torch.manual_seed(seed)
        layers = [torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 8)]
        self.model = torch.nn.Sequential(*layers).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.01 * seed, **options)
        self.scheduler = torch.optim.lr_scheduler.MultiStepLR(self.optimizer, [2, 5])
        self.batch = torch.arange(32.0, device=device).reshape(4, 8).sin()

    def run(self, steps):
        for _ in range(steps):
            self.optimizer.zero_grad()
            self.model(self.batch).square().sum().backward()
            self.optimizer.step()
            self.scheduler.step()

    def parts(self):
        return {"model": self.model, "optimizer": self.optimizer, "scheduler": self.scheduler}

    def state(self):
        return {name: part.state_dict() for name, part in self.parts().items()}


def bits_of(tensor):
    return tensor.reshape(-1).view(torch.uint8).cpu().numpy()


@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
@pytest.mark.parametrize("save", [cuferry.save, cuferry.save_async])
def test_a_fresh_optimizer_resumes_bit_for_bit(device, path, save, options):
    first, second = Training(device, 1, **options), Training(device, 2, **options)
    first.run(3)
    save(path, first.state(), sync=False)
    first.run(4)
    state = cuferry.load(path, device=device)
    for name, part in second.parts().items():
        part.load_state_dict(state[name])
    second.run(4)
    assert (
        second.optimizer.state_dict()["param_groups"] == first.state()["optimizer"]["param_groups"]
    )
    for name, tensor in first.model.state_dict().items():
        assert_same(bits_of(second.model.state_dict()[name]), bits_of(tensor))


OPTIMIZERS = ["ASGD", "Adadelta", "Adafactor", "Adagrad", "Adamax", "LBFGS", "NAdam", "RAdam"]
OPTIMIZERS += ["RMSprop", "Rprop", "SGD"]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_each_optimizer_resumes_with_a_chain_of_schedulers(cuda, path, kind):
    def start(seed):
        torch.manual_seed(seed)
        model, schedule = torch.nn.Linear(4, 3), torch.optim.lr_scheduler
        optimizer = getattr(torch.optim, kind)(model.parameters(), lr=0.01)
        phases = [schedule.LinearLR(optimizer), schedule.CosineAnnealingLR(optimizer, 9)]
        return model, optimizer, schedule.SequentialLR(optimizer, phases, [4])

    def run(model, optimizer, scheduler):
        def loss():
            optimizer.zero_grad()
            value = model(torch.arange(8.0).view(2, 4)).sin().sum()
            value.backward()
            return value

        for _ in range(3):
            optimizer.step(loss)
            scheduler.step()

    first, second = start(1), start(2)
    run(*first)
    cuferry.save(path, [part.state_dict() for part in first], sync=False)
    for part, state in zip(second, cuferry.load(path, device="cpu"), strict=True):
        part.load_state_dict(state)
    run(*first)
    run(*second)
    assert torch.equal(first[0].weight, second[0].weight)


@pytest.mark.parametrize("save", [cuferry.save, cuferry.save_async])
def test_a_fused_optimizer_resumes_with_channels_last(device, path, save):
    values = torch.randn(2, 3, 4, 5, device=device).contiguous(memory_format=torch.channels_last)
    weights = [torch.nn.Parameter(values.clone()) for _ in range(2)]
    first, second = (torch.optim.AdamW([weight], fused=True) for weight in weights)
    for weight in weights:
        weight.grad = values.clone()
    first.step()
    weights[1].detach().copy_(weights[0].detach())
    save(path, first.state_dict(), sync=False)
    second.load_state_dict(cuferry.load(path, device=device))
    first.step()
    second.step()
    assert torch.equal(weights[0], weights[1])


def test_a_tree_s_tensors_keep_the_order_of_their_axes_and_their_ties(device, path):
    permuted = torch.randn(2, 3, 4, device=device).permute(1, 2, 0)
    cuferry.save(path, [permuted, permuted, permuted[::2]], sync=False)
    first, tied, sliced = cuferry.load(path, device=device)
    torch.testing.assert_close(first, permuted, rtol=0, atol=0, check_stride=True)
    assert tied is first and torch.equal(sliced, permuted[::2])
    assert_same(cuferry.load(path)[0], permuted.contiguous().cpu().numpy())


def test_a_state_dict_in_a_tree_keeps_its_modules_versions(cuda, path):
    state = torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict()
    cuferry.save(path, {"model": state}, sync=False)
    assert cuferry.load(path, device="cpu")["model"]._metadata == state._metadata
    for unstorable in (len, torch.ones(1)):
        state._metadata["0"]["extra"] = unstorable
        cuferry.save(path, {"model": state}, sync=False)
        assert list(cuferry.load(path)["model"]) == list(state)


def test_a_parameter_dict_counts_as_a_mapping(cuda, path):
    saved, filled = (torch.nn.ParameterDict({"w": torch.randn(3)}) for _ in range(2))
    cuferry.save(path, saved, sync=False)
    cuferry.load(path, filled)
    assert torch.equal(filled["w"], saved["w"])


def test_new_tensors_have_the_file_s_dtypes_and_ties(device, path):
    values = {str(dtype): pattern((3, 5), dtype, seed) for seed, dtype in enumerate(DTYPES)}
    values |= {"scalar": pattern(()), "empty": pattern((0, 4)), "also_empty": pattern((0, 4))}
    cuferry.save(path, values | {"tied": values["float32"]}, sync=False)
    loaded = cuferry.load(path, device=device)
    assert list(loaded) == [*values, "tied"]
    assert loaded["tied"] is loaded["float32"]
    assert loaded["empty"] is not loaded["also_empty"]
    for name, expected in values.items():
        tensor = loaded[name]
        assert (tensor.device.type, tensor.shape) == (device, expected.shape)
        assert tensor.dtype == getattr(torch, expected.dtype.name)
        assert bits_of(tensor).tobytes() == expected.tobytes()


def test_narrow_types_load_where_pytorch_has_them(device, path):
    path.write_bytes(file_of({"x": field("F4", (2, 8))}, b"12345678"))
    pairs = cuferry.load(path, device=device)["x"]
    assert (pairs.dtype, pairs.shape) == (torch.float4_e2m1fn_x2, (2, 4))
    assert bits_of(pairs).tobytes() == b"12345678"
    path.write_bytes(file_of({"x": field("F6_E2M3", (8,), (0, 6))}, 6))
    with pytest.raises(TypeError, match="F6_E2M3, which PyTorch lacks"):
        cuferry.load(path, device=device)


@pytest.fixture
def many_tensors(path, monkeypatch):
    """Saves a file that takes several rounds of conversion."""
    monkeypatch.setattr(_conversion, "_SCRATCH_BYTES", 100_000)
    tensors = {f"w{i}": torch.randn(100, 100 + i) for i in range(40)}
    tensors |= {"count": torch.arange(5), "half": torch.randn(7).bfloat16()}
    cuferry.save(path, tensors, sync=False)
    return tensors


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float64], ids=str)
def test_a_load_in_several_parts_converts_only_floats(device, path, many_tensors, dtype):
    reports = []

    def report(done, total):
        reports.append((done, total, threading.current_thread()))

    loaded = cuferry.load(path, device=device, dtype=dtype, progress=report)
    for name, tensor in many_tensors.items():
        expected = tensor.to(dtype) if tensor.is_floating_point() else tensor
        assert loaded[name].dtype == expected.dtype
        assert torch.equal(loaded[name].cpu(), expected)
    total = sum(tensor.nbytes for tensor in many_tensors.values())
    assert reports[-1][:2] == (total, total)
    assert {thread for *_, thread in reports} == {threading.current_thread()}


def test_a_file_that_is_cut_after_its_header_was_read_raises(
    device, path, many_tensors, monkeypatch
):
    real = _new_tensors.stream_after_torch

    def after_truncating(*arguments):
        path.write_bytes(b"")
        return real(*arguments)

    monkeypatch.setattr(_new_tensors, "stream_after_torch", after_truncating)
    with pytest.raises(OSError, match=path.name):
        cuferry.load(path, device=device)


def test_existing_tensors_are_converted_only_on_request(device, path, many_tensors):
    weight = torch.nn.Parameter(torch.zeros(101, 100, dtype=torch.float16, device=device).T)
    tensors = {"w1": weight, "tied": weight, "w0": torch.zeros(100, 100, device=device)}
    with pytest.raises(TypeError, match="'w1' in .* has dtype float32"):
        cuferry.load(path, tensors)
    with pytest.raises(TypeError, match="converted, has dtype bfloat16"):
        cuferry.load(path, tensors, dtype=torch.bfloat16)
    assert not tensors["w0"].any()
    cuferry.load(path, tensors, dtype=torch.float16)
    assert torch.equal(weight.cpu(), many_tensors["w1"].half())
    assert torch.equal(tensors["w0"].cpu(), many_tensors["w0"])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"device": "meta"}, ValueError, "must be the CPU or a CUDA GPU"),
        ({"device": "cpu", "tensors": {}}, ValueError, "not both"),
        ({"dtype": torch.float16}, ValueError, "pass a device"),
        ({"device": "cpu", "dtype": torch.int8}, TypeError, "dtype must be one of"),
        ({"tensors": {"x": np.zeros(2, "f2")}, "dtype": torch.half}, TypeError, "not a PyTorch"),
        ({"progress": "yes"}, TypeError, "progress must be"),
    ],
)
def test_bad_arguments_of_a_load_are_refused(cuda, path, arguments, error, message):
    path.write_bytes(file_of({"x": field()}))
    with pytest.raises(error, match=message):
        cuferry.load(path, **arguments)


# A fused optimizer leaves the version counters alone.
@pytest.mark.parametrize("options", [{}, {"fused": True}], ids=str)
def test_a_training_step_during_a_blocking_save_keeps_the_old_file(device, path, options):
    training = Training(device, 1, **options)
    training.run(1)
    path.write_bytes(b"old")

    def step(*_):
        training.optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    with pytest.raises(RuntimeError, match="was changed while it was being saved"):
        cuferry.save(path, training.model.state_dict(), progress=step)
    assert path.read_bytes() == b"old"


def test_one_changed_element_fails_a_blocking_save(device, path):
    tensor = torch.zeros(10_000, device=device)
    with pytest.raises(RuntimeError, match="tensor 'x' was changed"):
        cuferry.save(path, {"x": tensor}, progress=lambda *_: tensor[0].add_(1))
    assert not path.exists()


@pytest.fixture(params=["cpu", "cpu_as_gpu", "cuda"])
def watched_device(request, monkeypatch):
    request.getfixturevalue("gpu" if request.param == "cuda" else "cuda")
    if request.param == "cpu_as_gpu":
        monkeypatch.setattr(_change_watch, "_is_on_gpu", lambda _: True)
        return "cpu"
    return request.param


WATCHED = {
    "whole": lambda t: t,
    "small": lambda t: t[:1, :2],
    "odd_offset": lambda t: t.view(-1)[1:-2],
    "gaps": lambda t: t.T[::3, 1:],
    "odd_storage": lambda t: torch.from_dlpack(t.view(-1)[1:]),
}


@pytest.mark.parametrize("view", WATCHED.values(), ids=WATCHED)
@pytest.mark.parametrize("place", [0, 0.3, 1], ids=["first", "inner", "last"])
def test_a_write_that_bypasses_the_version_fails_a_blocking_save(watched_device, path, view, place):
    tensor = view(torch.zeros(300, 64, dtype=torch.bfloat16, device=watched_device))
    tree = {"other": torch.ones(5000, device=watched_device), "x": tensor}
    cuferry.save(path, tree, sync=False)
    index = tuple(int(place * (extent - 1)) for extent in tensor.shape)
    with pytest.raises(RuntimeError, match="tensor 'x' was changed"):
        cuferry.save(path, tree, progress=lambda *_: tensor.data[index].fill_(1))


def test_freeing_a_storage_fails_a_blocking_save(watched_device, path):
    tensor = torch.zeros(5000, device=watched_device)

    def free_at_the_end(done, total):
        if done == total:
            tensor.untyped_storage().resize_(0)

    with pytest.raises(RuntimeError, match="tensor 'x' was changed"):
        cuferry.save(path, {"x": tensor}, progress=free_at_the_end)


def test_tensors_of_inference_mode_are_saved_and_filled(device, path):
    with torch.inference_mode():
        ones, half = torch.ones(3, device=device), torch.zeros(3, device=device).half()
    cuferry.save(path, {"x": ones}, sync=False)
    cuferry.load(path, {"x": half}, dtype=torch.float16)
    assert half.tolist() == [1, 1, 1]


@pytest.mark.parametrize("on_default_stream", [True, False])
def test_save_async_reads_in_the_order_of_the_current_stream(gpu, path, on_default_stream):
    with torch.cuda.stream(None if on_default_stream else torch.cuda.Stream()):
        weight, step = torch.zeros(2048, 1024, device="cuda"), torch.zeros(())
        tree = {"weight": weight, "transposed": weight.T, "step": step}
        # The first use of a kernel, and cuferry's start, may wait for the GPU.
        cuferry.save_async(path, tree).wait()
        weight.add_(0)
        torch.cuda._sleep(BUSY_CYCLES)
        weight.add_(1)
        saving = cuferry.save_async(path, tree)
        assert not torch.cuda.current_stream().query()
        weight.add_(1)
        step.add_(1)
        del tree, weight
        saving.wait()
    loaded = cuferry.load(path)
    assert (loaded["weight"] == 1).all()
    assert (loaded["transposed"] == 1).all()
    assert loaded["step"] == 0


def test_new_tensors_wait_for_the_work_that_last_used_their_memory(gpu, path):
    cuferry.save(path, {"x": torch.ones(1 << 20)}, sync=False)
    torch.cuda.empty_cache()
    freed = torch.zeros(1 << 20, device="cuda")
    torch.cuda._sleep(BUSY_CYCLES)
    freed.zero_()
    del freed
    assert cuferry.load(path, device="cuda")["x"].all()
