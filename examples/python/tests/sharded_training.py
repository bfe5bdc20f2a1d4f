"""A program for torchrun: saves sharded state through the stager, trains on, and restores it."""

import sys

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

import cuferry.torch


def local_parts(state):
    for value in state.values():
        if isinstance(value, dict):
            yield from local_parts(value)
        else:
            yield value.to_local() if isinstance(value, DTensor) else value


def main(folder, device):
    dist.init_process_group("gloo")
    if device == "cuda":
        torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
    torch.manual_seed(0)
    # The first layer's shards are uneven, and the last layer leaves all ranks but one with none.
    model = torch.nn.Sequential(torch.nn.Linear(1024, 1023), torch.nn.Linear(1023, 1)).to(device)
    whole = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
    fully_shard(model, mesh=init_device_mesh(device, (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)

    # Made-up gradients spare a backward pass, whose collectives gloo lacks on a GPU.
    def step():
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.step()

    stager = cuferry.torch.Stager()
    saving = dcp.async_save(model.state_dict(), checkpoint_id=f"{folder}/0", async_stager=stager)
    step()
    saving.result()

    moments = {name: optimizer.state[parameter] for name, parameter in model.named_parameters()}
    state = {"model": model.state_dict(), "optimizer": moments}
    expected = [part.clone() for part in local_parts(state)]
    stager = cuferry.torch.Stager(blocking=False)
    saving = dcp.async_save(state, checkpoint_id=f"{folder}/1", async_stager=stager)
    step()
    saving.upload_completion.result()
    assert not all(map(torch.equal, local_parts(state), expected))
    dcp.load(state, checkpoint_id=f"{folder}/1")
    assert all(map(torch.equal, local_parts(state), expected))

    gathered = {name: torch.zeros_like(tensor) for name, tensor in whole.items()}
    dcp.load(gathered, checkpoint_id=f"{folder}/0", no_dist=True)
    assert all(torch.equal(gathered[name], tensor) for name, tensor in whole.items())
    print(f"rank {dist.get_rank()} restored its state", flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
