"""Faults inside the kernels of PyTorch, Triton and CuPy. Each ends its context, so each has a process.

A case runs its correct form first, which must raise nothing.
"""

import sys

import torch
import triton
import triton.language as tl
from case_frame import all_equal, fork_each, full, lag, rehearsed, run
from torch.nn.functional import embedding


def other_work(state):
    for _ in range(20):
        state = torch.tanh(state @ state)
    return state


@rehearsed
def bad_token(faulty):
    """The lookups before and after it use the same kernel."""
    table, state = full(1.0, 500, 128), full(0.1, 256, 256)
    good, tokens = full(7, 32), full(500 if faulty else 499, 32)
    lag()
    before = embedding(good, table)
    other_work(state)
    looked_up = embedding(tokens, table)  # guilty
    other_work(state)
    return all_equal(before + looked_up + embedding(good, table), 3)


def look_up_and_scale(table, positions, scale):
    return table[positions] * scale


def bad_index_in_compiled_code(faulty):
    compiled, table, scale = torch.compile(look_up_and_scale), full(2.0, 256, 64), full(3.0, 8, 64)
    right = True
    for position in (255, 256 if faulty else 255):
        positions = full(position, 8)
        result = compiled(table, positions, scale)  # guilty
        right &= all_equal(result.relu() + 1, 7)
    return right


@triton.jit
def stamp_rows(out, stride):
    tl.store(out + tl.program_id(0) * stride + 8192 + tl.arange(0, 16), 7)


@rehearsed
def row_offset_wraps(faulty):
    """Row 2,048 starts at 2 GiB. The fill that makes the tensor is still in flight."""
    state, rows = other_work(full(0.1, 256, 256)), 2056 if faulty else 2048
    lag()
    out = full(0, 2056, 1 << 20, dtype=torch.int8)
    stamp_rows[(rows,)](out, out.stride(0))  # guilty
    other_work(state)
    return all_equal(out[:rows, 8192], 7)


@rehearsed
def index_spoiled_before_the_backward_pass(faulty):
    values, index = full(1.0, 64, 64, requires_grad=True), full(3, 64, 1)
    picked, gradient = values.gather(1, index), full(1.0, 64, 1)
    index.data.fill_(64 if faulty else 3)  # autograd does not see a write through `data`
    torch.cuda.synchronize()
    lag()
    picked.backward(gradient)  # guilty
    return all_equal(values.grad[:, 3], 1)


def bad_token_in_a_graph(faulty):
    table, tokens, graph = full(1.0, 500, 128), full(499, 32), torch.cuda.CUDAGraph()
    embedding(tokens, table).mul(2).relu()
    with torch.cuda.graph(graph):
        out = embedding(tokens, table).mul(2).relu()
    graph.replay()
    assert all_equal(out, 2)
    tokens.fill_(500 if faulty else 0)
    graph.replay()  # guilty
    return all_equal(out + 1, 3)


def wild_store_in_cupy(faulty):
    import cupy

    source = 'extern "C" __global__ void put_one(float* out, long long at) { out[at] = 1; }'
    put_one, values = cupy.RawKernel(source, "put_one"), cupy.zeros(1024, cupy.float32)
    for at in (5, 1 << 38 if faulty else 5):
        values *= 0
        put_one((1,), (1,), (values, cupy.int64(at)))  # guilty
        total = float(values.sum())
    return total == 1


if __name__ == "__main__":
    fork_each(run, sys.argv[1:], at_once=6)
