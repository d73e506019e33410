"""Accesses inside the kernels of Triton, PyTorch, CuPy and Numba, for the level `deep`.

A `# name` in a kernel marks the line that a finding must quote.
"""

import sys

import torch
import triton
import triton.language as tl
from case_frame import all_equal, fork_each, full, run, side_stream


@triton.jit
def add_rows(left, right, out, count, limit, block: tl.constexpr):
    index = tl.program_id(0) * block + tl.arange(0, block)
    first = tl.load(left + index, mask=index < limit)  # unmasked
    tl.store(out + index, first + tl.load(right + index, mask=index < count), mask=index < count)


def add_1000(left, right, out, faulty):
    add_rows[(4,)](left, right, out, 1000, 1024 if faulty else 1000, 256)  # launch


def missing_mask(faulty):
    out = full(0.0, 1000)
    add_1000(full(1.0, 1000), full(2.0, 1000), out, faulty)
    return all_equal(out, 3)


def missing_mask_on_a_side_stream(faulty):
    with torch.cuda.stream(side_stream()):
        return missing_mask(faulty)


def missing_mask_in_a_graph(faulty):
    tensors, graph = [full(float(value), 1000) for value in (1, 2, 0)], torch.cuda.CUDAGraph()
    add_1000(*tensors, False)
    with torch.cuda.graph(graph):
        add_1000(*tensors, faulty)
    tensors[2].zero_()
    graph.replay()
    return all_equal(tensors[2], 3)


@triton.jit
def count_slots(counts, slots, block: tl.constexpr):
    tl.atomic_add(counts + tl.load(slots + tl.arange(0, block)), 1)  # counted


def slot_of_minus_one(faulty):
    _neighbour, counts, slots = full(0, 128, dtype=torch.int32), full(0, 128, dtype=torch.int32), full(5, 32)
    slots[7] = -1 if faulty else 5
    count_slots[(1,)](counts, slots, 32)  # launch
    return counts.sum().item() == 32 - faulty


def counts_not_zeroed(faulty):
    counts = (torch.empty if faulty else torch.zeros)(128, dtype=torch.int32, device="cuda")
    count_slots[(1,)](counts, full(5, 32), 32)  # launch
    return (counts[5].item() == 32) != faulty


@triton.jit
def load_through(table, out):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32))))  # followed


def freed_tensor_in_a_table(faulty):
    values, out = full(4.0, 1000), full(0.0, 1)
    table = full(values.data_ptr(), 1)
    if faulty:
        del values
    load_through[(1,)](table, out)  # launch
    return all_equal(out, 4)


def empty_is_summed(faulty):
    values = torch.empty(1000, device="cuda")
    values[: 900 if faulty else 1000] = 1
    total = values.sum()  # launch
    return total.isnan().item() == faulty


def cupy_reads_one_more(faulty):
    import cupy

    source = 'extern "C" __global__ void pick(const float* in, float* out, int at) { *out = in[at]; }'
    values, out = cupy.ones(1000, cupy.float32), cupy.zeros(1, cupy.float32)
    cupy.RawKernel(source, "pick")((1,), (1,), (values, out, cupy.int32(1000 if faulty else 999)))  # launch
    return faulty or float(out[0]) == 1


def numba_writes_one_more(faulty):
    import numpy

    vars(numpy).setdefault("row_stack", numpy.vstack)  # which numba-cuda still names
    from numba import cuda

    @cuda.jit(lineinfo=True)
    def put(values, at):
        values[at] = 1  # put

    values = cuda.to_device(numpy.zeros(1000, numpy.float32))
    put[1, 1](values, 1000 if faulty else 999)  # launch
    return values.copy_to_host().sum() == 1 - faulty


@triton.jit
def multiply(left, right, out, size, block: tl.constexpr):
    lane = tl.arange(0, block)
    rows, columns = tl.program_id(0) * block + lane[:, None], tl.program_id(1) * block + lane[None, :]
    total = tl.zeros((block, block), tl.float32)
    for start in range(0, size, block):
        across, down = start + lane[None, :], start + lane[:, None]
        a = tl.load(left + rows * size + across, mask=(rows < size) & (across < size), other=0)
        b = tl.load(right + down * size + columns, mask=(down < size) & (columns < size), other=0)
        total += tl.dot(a, b)
    tl.store(out + rows * size + columns, total, mask=(rows < size) & (columns < size))


def matmul(_):
    """Its loads become asynchronous copies, of which the masked ones only fill."""
    size = 208
    left, right = (torch.randint(4, (size, size), device="cuda").half() for _ in range(2))
    out = torch.empty(size, size, device="cuda")
    multiply[(4, 4)](left, right, out, size, 64, num_stages=3)
    return torch.equal(out.cpu(), left.cpu().float() @ right.cpu().float())


@triton.jit
def attend(query, keys, values, out, count, width: tl.constexpr, block: tl.constexpr):
    """One row of queries for each program, with a masked softmax over the keys."""
    own, tokens = tl.program_id(0) * width + tl.arange(0, width), tl.arange(0, block)
    table, present = tokens[:, None] * width + tl.arange(0, width)[None, :], tokens[:, None] < count
    scores = tl.sum(tl.load(keys + table, mask=present, other=0) * tl.load(query + own)[None, :], 1)
    weights = tl.softmax(tl.where(tokens < count, scores, -float("inf")))
    tl.store(out + own, tl.sum(weights[:, None] * tl.load(values + table, mask=present, other=0), 0))


def attention(_):
    query, keys, values = (torch.randn(rows, 32, device="cuda") for rows in (7, 100, 100))
    out = torch.empty_like(query)
    attend[(7,)](query, keys, values, out, 100, 32, 128)
    return torch.allclose(out.cpu(), (query.cpu() @ keys.cpu().T).softmax(1) @ values.cpu(), atol=1e-4)


def empty_is_only_copied(_):
    values = torch.empty(64, 64, device="cuda")
    values[:8] = 1
    return all_equal(torch.cat([values.clone(), values]).t().contiguous()[:, :8], 1)


def atomic_on_the_last_half(_):
    counts = full(0.0, 3, dtype=torch.bfloat16)
    counts.index_reduce_(0, full(2, 1), full(5.0, 1, dtype=torch.bfloat16), "amax")
    return counts.tolist() == [0, 0, 5]


def graph_trees_keep_their_bytes(_):
    """To record another branch of the tree, PyTorch hands out the first step's live output again."""
    first, *branches = (
        torch.compile(step, mode="reduce-overhead")
        for step in (lambda x: x * 2, lambda x: x + 1, lambda x: x + 2)
    )
    right = True
    for number, branch in enumerate([0, 0, 0, 1, 1, 1]):
        torch.compiler.cudagraph_mark_step_begin()
        right &= all_equal(branches[branch](first(full(float(number), 1000))), 2 * number + branch + 1)
    return right


if __name__ == "__main__":
    fork_each(run, sys.argv[1:], at_once=6)
