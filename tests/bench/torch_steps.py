"""PyTorch steps, timed on request: each line `NAME STEPS` on stdin gets the nanoseconds of one step,
or `nan` if it fails."""

import ctypes
import functools
import gc
import os
import sys
import time
import traceback

import torch
from torch import nn


def training(width=256, rows=64, wrap=lambda model: model, upload=torch.Tensor.cuda):
    model = wrap(
        nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(width, width), nn.ReLU()))).cuda()
    )
    optimizer, batch = torch.optim.Adam(model.parameters()), torch.randn(rows, width)
    if upload is not torch.Tensor.cuda:
        batch = batch.pin_memory()

    def step():
        optimizer.zero_grad()
        loss = model(upload(batch)).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    return step


def prefetch():
    side = torch.cuda.Stream()

    def upload(batch):
        with torch.cuda.stream(side):
            uploaded = batch.cuda(non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        uploaded.record_stream(torch.cuda.current_stream())
        return uploaded

    return training(upload=upload)


def ddp():
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    return training(wrap=nn.parallel.DistributedDataParallel)


def gpu_bound():
    return training(width=2048, rows=4096, upload=lambda batch: batch.cuda(non_blocking=True))


def generation():
    """One token from four layers of attention over a cache."""
    width, heads = 256, 4
    embed, head = nn.Embedding(1000, width).cuda(), nn.Linear(width, 1000).cuda()
    sizes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layers = [[nn.Linear(*size).cuda() for size in sizes] for _ in range(4)]
    past, token = torch.randn(1, heads, 32, width // heads).cuda(), [1]

    @torch.no_grad()
    def step():
        state = embed(torch.tensor([token]).cuda())
        for project, merge, widen, narrow in layers:
            normal = nn.functional.layer_norm(state, (width,))
            query, key, value = project(normal).view(3, 1, heads, 1, -1)
            keys, values = torch.cat([past, key], 2), torch.cat([past, value], 2)
            state = state + merge(nn.functional.scaled_dot_product_attention(query, keys, values).flatten())
            state = state + narrow(nn.functional.gelu(widen(nn.functional.layer_norm(state, (width,)))))
        token[0] = head(state).argmax().item()

    return step


def llama():
    """One token from transformers' Llama with random weights, over a cache of 32 tokens."""
    import transformers

    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 4, "num_attention_heads": 4}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=1000, **sizes)).cuda().eval()
    with torch.no_grad():
        cache = model(torch.randint(1000, (1, 32)).cuda(), use_cache=True).past_key_values
    token = [1]

    @torch.no_grad()
    def step():
        logits = model(torch.tensor([token]).cuda(), past_key_values=cache, use_cache=True).logits
        token[0] = logits[0, -1].argmax().item()
        cache.crop(-1)

    return step


def compiled():
    """The training step, with the model's forward and backward passes from Inductor."""
    return training(wrap=torch.compile)


def graph():
    tensors, replayed = [torch.zeros(1024, device="cuda").add_(1) for _ in range(100)], torch.cuda.CUDAGraph()
    with torch.cuda.graph(replayed):
        for tensor in tensors * 10:
            tensor.add_(1)

    def step():
        replayed.replay()
        torch.cuda.synchronize()
        return tensors  # which must live as long as the graph

    return step


def triton_add():
    import triton_kernels

    left, right, out = (torch.ones(1 << 24, device="cuda") for _ in range(3))
    return lambda: (triton_kernels.add[(1 << 14,)](left, right, out, 1 << 24, 1024), torch.cuda.synchronize())


def triton_matmul():
    import triton_kernels

    left, right, out = (torch.ones(2048, 2048, device="cuda", dtype=torch.half) for _ in range(3))
    return lambda: (
        triton_kernels.matmul[(16, 16)](left, right, out, 2048, 128, 64),
        torch.cuda.synchronize(),
    )


def race():
    """An upload of 16 MiB on a side stream, and its use. Only the bare program waits for it."""
    side, host = torch.cuda.Stream(), torch.randn(2048, 2048).pin_memory()
    ordered = not hasattr(ctypes.CDLL(None), "memguard_block_made")

    def step():
        with torch.cuda.stream(side):
            weights = host.cuda(non_blocking=True)
        if ordered:
            torch.cuda.current_stream().wait_stream(side)
        (weights @ weights).sum().item()

    return step


@functools.cache
def warm(name):
    step = globals()[name]()
    for _ in range(3):
        step()
    gc.freeze()  # or a collection would walk all that the imports made
    return step


def time_steps(name, steps):
    step = warm(name)
    step()
    start = time.perf_counter_ns()
    for _ in range(steps):
        step()
    return (time.perf_counter_ns() - start) / steps


def main():
    # What libraries print goes to stderr.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    torch.set_num_threads(1)
    for name, steps in map(str.split, sys.stdin):
        try:
            took = time_steps(name, int(steps))
        except Exception:
            traceback.print_exc()
            torch.cuda.synchronize()  # ends the process if its context is lost
            took = "nan"
        print(took, file=answers, flush=True)


if __name__ == "__main__":
    main()
