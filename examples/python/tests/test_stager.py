"""Staging for torch.distributed.checkpoint."""

import io
import os
import subprocess
import sys
from pathlib import Path

import pytest

torch = pytest.importorskip("torch")
dcp = pytest.importorskip("torch.distributed.checkpoint")

from cuferry.torch import Stager


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    request.getfixturevalue("gpu" if request.param == "cuda" else "cuda")
    return request.param


def test_the_staged_state_is_a_host_copy_that_later_changes_leave_alone(device):
    weight = torch.nn.Parameter(torch.randn(300, 70, device=device))
    state = {
        "model": {"weight": weight, "tied": weight, "transposed": weight.detach().bfloat16().T},
        "rest": [torch.tensor(3.0), torch.empty(0, 2, device=device), {"lr": [0.1]}],
        "sampler": io.BytesIO(b"position"),
    }
    expected = weight.detach().to("cpu", copy=True)
    stager = Stager()
    assert isinstance(stager, dcp.staging.AsyncStager)
    staged = stager.stage(state)
    weight.data.zero_()
    state["rest"][0] += 1
    state["rest"][2]["lr"].clear()
    later = stager.stage(state)

    assert torch.equal(staged["model"]["weight"], expected)
    assert torch.equal(staged["model"]["transposed"], expected.bfloat16().T)
    assert staged["model"]["tied"] is staged["model"]["weight"]
    assert staged["model"]["weight"].untyped_storage().nbytes() == expected.nbytes
    assert [staged["rest"][0].item(), staged["rest"][1].shape] == [3.0, (0, 2)]
    assert staged["rest"][2] == {"lr": [0.1]}
    assert staged["sampler"].getvalue() == b"position"
    assert not later["model"]["weight"].any()


def test_a_stager_that_does_not_block_copies_in_the_order_of_the_stream(gpu):
    state = {"weight": torch.zeros(4 << 20, device="cuda"), "step": torch.zeros(())}
    # The first use of a kernel, and cuferry's start, may wait for the GPU.
    Stager(blocking=False).stage(state).result()
    state["weight"].add_(0)
    torch.cuda._sleep(600_000_000)
    state["weight"].add_(1)
    future = Stager(blocking=False).stage(state)
    assert not future.done()
    for tensor in state.values():
        tensor.add_(1)
    assert (future.result()["weight"] == 1).all()
    assert future.result()["step"] == 0


def test_a_subclass_is_left_to_pytorch(device):
    class Tagged(torch.Tensor):
        pass

    tagged = torch.ones(3, device=device).as_subclass(Tagged)
    staged = Stager().stage({"x": tagged})
    tagged.zero_()
    assert staged["x"].is_cpu
    assert staged["x"].tolist() == [1, 1, 1]


def test_several_ranks_save_sharded_state_while_they_train(device, tmp_path):
    ranks = 2
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command += ["--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]
    command += [Path(__file__).with_name("sharded_training.py"), tmp_path, device]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    output = subprocess.check_output(command, env=environment, text=True, timeout=300)
    assert output.count("restored its state") == ranks
