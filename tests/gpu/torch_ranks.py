"""Cases for two NCCL ranks, which share one GPU."""

import copy
import os
import sys
import time

import torch
import torch.distributed as dist
from case_frame import all_equal, finish, fork_each, full, hold, lag, new_value, rehearsed, run, side_stream
from torch import nn


def train(model, batch):
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
    for _ in range(4):
        lag(60_000_000)
        loss = model(batch).square().mean()
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


def ddp_with_batchnorm(_faulty):
    """Each step joins and broadcasts its buffers. The ranks' data differ, and their weights must not."""
    import torchvision

    model = nn.parallel.DistributedDataParallel(torchvision.models.resnet18(num_classes=4).cuda())
    train(model, torch.randn(4, 3, 64, 64).cuda() + dist.get_rank())
    weights = torch.cat([weight.detach().flatten()[:64] for weight in model.parameters()])
    both = [torch.empty_like(weights) for _ in range(2)]
    dist.all_gather(both, weights)
    return torch.equal(*both)


def fsdp(_faulty):
    """The ranks have the same data, so both kinds of sharding must follow the whole model."""
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    whole = nn.Sequential(*(nn.Sequential(nn.Linear(128, 128), nn.Tanh()) for _ in range(3))).cuda()
    wrapped, by_layer = FullyShardedDataParallel(copy.deepcopy(whole)), copy.deepcopy(whole)
    for module in (*by_layer, by_layer):
        fully_shard(module)
    batch = torch.randn(16, 128).cuda()
    expected = train(whole, batch)
    return all([torch.allclose(train(model, batch), expected, rtol=1e-3) for model in (wrapped, by_layer)])


@rehearsed
def ghost_row(_faulty):
    """The first row is on its way while a kernel that has the tensor's base reads others."""
    value, peer = new_value(), 1 - dist.get_rank()
    grid, inner = full(value, 32, 1024), torch.tensor([3, 7]).cuda()
    grid[0].zero_()
    finish()
    with torch.cuda.stream(side_stream()):
        hold()
        exchange = [dist.P2POp(dist.isend, grid[1], peer), dist.P2POp(dist.irecv, grid[0], peer)]
        works = dist.batch_isend_irecv(exchange)
    rows = grid.index_select(0, inner)
    for work in works:
        work.wait()
    finish()
    return all_equal(rows, value) and all_equal(grid, value)


@rehearsed
def sum_read_too_early(faulty):
    value = new_value()
    padded = full(value, 3, 4096)
    dist.barrier()
    finish()
    with torch.cuda.stream(side_stream()):
        hold()
        work = dist.all_reduce(padded[1], async_op=True)  # earlier
    if not faulty:
        work.wait()
    negated = padded.neg()  # later
    finish(torch.cuda.current_stream() if faulty else None)
    work.wait()
    return all_equal(negated[1], -2 * value) and all_equal(negated[::2], -value)


def sum_read_too_early_after_a_capture(faulty):
    """NCCL records one event after every launch, and now that event has been in a capture."""
    values, graph = full(1.0, 8), torch.cuda.CUDAGraph()
    dist.all_reduce(values)
    finish()
    time.sleep(0.3)  # PyTorch's watchdog drops finished work only every 0.1 s
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(values)
    graph.replay()
    finish()
    graph.reset()
    assert all_equal(values, 4)
    return sum_read_too_early(faulty)


def run_rank(rank):
    # NCCL takes one rank for each GPU of a host, so each rank claims a host of its own.
    os.environ.update(
        NCCL_HOSTID=f"host{rank}", NCCL_NET="Socket", NCCL_RAS_ENABLE="0", NCCL_MAX_NCHANNELS="2"
    )
    torch.cuda.set_device(0)
    dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/store", rank=rank, world_size=2)
    for name in sys.argv[1:]:
        run(name)
    dist.destroy_process_group()


if __name__ == "__main__":
    fork_each(run_rank, range(2), at_once=2)
