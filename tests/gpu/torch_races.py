"""Races in PyTorch, mistakes with its graphs, and the correct programs that look most like them."""

import sys

import torch
import triton
import triton.language as tl
from case_frame import all_equal, finish, full, hold, lag, new_value, rehearsed, run, side_stream
from torch import nn

COUNT = 1 << 18


@rehearsed
def weights_used_too_early(faulty):
    value, main = new_value(), torch.cuda.current_stream()
    host = torch.full((COUNT,), value).pin_memory()
    with torch.cuda.stream(side_stream()):
        hold()
        weights = host.cuda(non_blocking=True)  # earlier
    if not faulty:
        main.wait_stream(side_stream())
    result = weights + 1  # later
    finish(main if faulty else None)
    return all_equal(result, value + 1)


def read_on_the_side(faulty, read):
    if not faulty:
        side_stream().wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream()):
        result = read()
    finish(side_stream() if faulty else None)
    return result


@rehearsed
def activations_read_too_early(faulty):
    value = new_value()
    inputs = full(value, COUNT)
    finish()
    hold()
    hidden = inputs * 2  # earlier
    result = read_on_the_side(faulty, lambda: hidden - 1)  # later
    return all_equal(result, 2 * value - 1)


@rehearsed
def cast_before_a_foreach_step(faulty):
    value = new_value()
    weights, steps = [full(0.0, COUNT) for _ in range(3)], [full(value, COUNT) for _ in range(3)]
    finish()
    hold()
    torch._foreach_add_(weights, steps)  # earlier
    cast = read_on_the_side(faulty, lambda: weights[2].half())  # later
    return all_equal(cast, value) and all(all_equal(tensor, value) for tensor in weights + steps)


@rehearsed
def upload_into_the_middle(faulty):
    value, main = new_value(), torch.cuda.current_stream()
    table, row = full(0.0, 64, 1024), torch.full((1024,), value).pin_memory()
    finish()
    with torch.cuda.stream(side_stream()):
        hold()
        table[40].copy_(row, non_blocking=True)  # earlier
    if not faulty:
        main.wait_stream(side_stream())
    doubled = table * 2  # later
    finish(main if faulty else None)
    return all_equal(doubled[40], 2 * value) and all_equal(doubled[:40], 0) and all_equal(doubled[41:], 0)


@rehearsed
def freed_under_a_side_stream(faulty):
    value = new_value()
    torch.cuda.empty_cache()  # so that the next tensor of this size takes the batch's bytes
    batch, result = full(value, 4 << 20), full(0.0, 4 << 20)
    finish()
    with torch.cuda.stream(side_stream()):
        hold()
        torch.neg(batch, out=result)  # earlier
    if not faulty:
        batch.record_stream(side_stream())
    del batch  # freed
    other = torch.full((4 << 20,), 0.5, device="cuda")  # later
    finish(torch.cuda.current_stream() if faulty else None)
    return all_equal(result, -value) and all_equal(other, 0.5)


def ddp_mixed_precision(_faulty):
    """PyTorch's own race: the stream that casts the weights never waits for the optimiser."""
    from torch.nn.parallel.distributed import _MixedPrecision

    def losses(held_steps):
        torch.manual_seed(0)
        precision = _MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)
        model = nn.parallel.DistributedDataParallel(
            nn.Linear(128, 128).cuda(), gradient_as_bucket_view=True, mixed_precision=precision
        )
        optimiser, batch = torch.optim.SGD(model.parameters(), lr=10.0), torch.randn(32, 128).cuda()
        results = []
        for step in range(5):
            loss = model(batch).float().square().mean()
            finish(model._mp_stream)
            results.append(loss.item())
            loss.backward()
            finish()
            if step in held_steps:
                hold()
            optimiser.step()
            optimiser.zero_grad()
            if step not in held_steps:
                finish()
        return results

    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    # In its first steps DDP waits for the GPU by itself.
    right = losses(held_steps=()) == losses(held_steps=(2, 3))
    torch.distributed.destroy_process_group()
    return right


def captured(work, **options):
    graph = torch.cuda.CUDAGraph()
    work()
    with torch.cuda.graph(graph, **options):
        work()
    return graph


def replay_with_a_new_batch(faulty, bytes_are_taken):
    value, out, inputs = new_value(), full(0.0, 1024), {"batch": full(0.5, 1024)}
    graph = captured(lambda: torch.mul(inputs["batch"], 2, out=out))
    if faulty:
        inputs["batch"] = full(value, 1024)
    else:
        inputs["batch"].copy_(full(value, 1024))
    others = [full(-1.0, 1024) for _ in range(8 if bytes_are_taken else 0)]
    graph.replay()  # replay
    return all_equal(out, 2 * value) and all(all_equal(other, -1) for other in others)


def batch_replaced(faulty):
    return replay_with_a_new_batch(faulty, bytes_are_taken=False)


def batch_replaced_and_its_bytes_taken(faulty):
    return replay_with_a_new_batch(faulty, bytes_are_taken=True)


@rehearsed
def work_misses_the_capture(faulty):
    value, graph = new_value(), torch.cuda.CUDAGraph()
    inputs, hidden, state = full(value, 1024), full(0.0, 1024), full(0.0, 1024)
    with torch.cuda.graph(graph):
        torch.neg(inputs, out=hidden)
        with torch.cuda.stream(torch.cuda.default_stream() if faulty else torch.cuda.current_stream()):
            torch.mul(hidden, 2, out=state)  # missed
    graph.replay()
    return all_equal(state, -2 * value)


def graph_with_dropout(_faulty):
    """PyTorch sets the generator's seed in the capture's stream, and never waits for that."""
    inputs, out = full(1.0, 1024), full(0.0, 1024)
    captured(lambda: out.copy_(nn.functional.dropout(inputs))).replay()
    return set(out.tolist()) == {0, 2}


def graphs_share_a_pool(_faulty):
    """As a server's do, one for each size of batch. Each one's temporaries lie in the others'."""
    pool, inputs, out = torch.cuda.graph_pool_handle(), full(0.0, 8, 1024), full(0.0, 8, 1024)
    graphs = {
        rows: captured(lambda rows=rows: out[:rows].copy_((inputs[:rows] * 2).relu() + 1), pool=pool)
        for rows in (8, 4, 1)
    }
    right = True
    for rows in (1, 8, 4, 8, 1):
        value = new_value()
        inputs.copy_(full(value, 8, 1024))
        graphs[rows].replay()
        right &= all_equal(out[:rows], 2 * value + 1)
    return right


def graph_trees(_faulty):
    """Each step has a new input, and drops the outputs of the one before."""
    first = torch.compile(lambda x: x * 2 + 1, backend="cudagraphs")
    second = torch.compile(lambda x: x.relu() - 1, backend="cudagraphs")
    right = True
    for _ in range(5):
        value = new_value()
        torch.compiler.cudagraph_mark_step_begin()
        right &= all_equal(second(first(full(value, 4096))), 2 * value)
    return right


def captured_optimiser(_faulty):
    """The slots of a foreach kernel that a launch does not use hold old pointers."""
    right = True
    for kind in (torch.optim.AdamW, torch.optim.Adam):
        weight = full(0.0, 5, 3, requires_grad=True)
        weight.grad = full(1.0, 5, 3)
        optimiser = kind([weight], lr=0.5, weight_decay=0, capturable=True)
        graph = captured(optimiser.step)
        graph.replay()
        right &= torch.allclose(weight, full(-1.0, 5, 3), atol=1e-3)
    return right


def scalars_after_empty_cache(_faulty):
    """A functor's padding holds the high half of an old pointer, and all such addresses are freed."""
    large = torch.empty(8200 << 20, dtype=torch.uint8, device="cuda")
    for part in large.split(1 << 30):
        part[:64].zero_()
    del large, part
    torch.cuda.empty_cache()
    functions = [nn.ELU(), nn.Softplus(), nn.LeakyReLU(), nn.Hardtanh(), lambda x: (x * 1.5 + 1).pow(2.5) / 3]
    right = True
    for dtype in (torch.float32, torch.bfloat16, torch.float64):
        for function in functions:
            x = full(0.5, 64, dtype=dtype, requires_grad=True)
            function(x).sum().backward()
            right &= bool((x.grad > 0).all())
    return right


@rehearsed
def page_uploaded_beside_a_gather(_faulty):
    value = new_value()
    cache, wanted, page = full(value, 32, 2048), torch.arange(4, 9).cuda(), torch.zeros(2048).pin_memory()
    finish()
    hold()
    gathered = cache[wanted]
    with torch.cuda.stream(side_stream()):
        cache[0].copy_(page, non_blocking=True)
    finish()
    return all_equal(gathered, value) and all_equal(cache[0], 0) and all_equal(cache[1:], value)


@rehearsed
def upload_beside_a_dense_kernel(_faulty):
    """The kernel has the tensor's base, and its last row is the one before the upload's."""
    value = new_value()
    table, row = full(1.0, 64, 1024), torch.full((1024,), value).pin_memory()
    finish()
    with torch.cuda.stream(side_stream()):
        hold()
        table[40].copy_(row, non_blocking=True)
    table[:40].neg_()
    finish()
    return all_equal(table[:40], -1) and all_equal(table[40], value) and all_equal(table[41:], 1)


@rehearsed
def experts_write_their_own_rows(_faulty):
    value = new_value()
    rows, halves = torch.arange(512).cuda().chunk(2), full(value, 2, 256, 128)
    out = torch.empty(512, 128, device="cuda")
    finish()
    for expert in range(2):
        with torch.cuda.stream(side_stream(expert)):
            hold()
            out.index_copy_(0, rows[expert], halves[expert])
    finish()
    return all_equal(out, value)


@triton.jit
def clear_first_entry(table):
    target = tl.load(table).to(tl.pointer_type(tl.float32))
    tl.store(target + tl.arange(0, 512), 0.0)


@rehearsed
def two_readers_of_what_a_table_named(_faulty):
    """No launch that was given the tensor has written it."""
    values, results = torch.empty(512, device="cuda"), []
    clear_first_entry[(1,)](torch.tensor([values.data_ptr()]).cuda())
    finish()
    for number, function in enumerate((torch.exp, torch.tanh)):
        with torch.cuda.stream(side_stream(number)):
            hold()
            results.append(function(values))
    finish()
    return all_equal(results[0], 1) and all_equal(results[1], 0)


def inside_cusolver_and_cudnn(_faulty):
    """These race with themselves on memory of their own, as far as their calls show."""
    right = True
    for size in (6, 6, 48, 160):
        matrices = torch.randn(2, size, size, device="cuda")
        lag(5_000_000)
        sums = torch.linalg.eig(matrices).eigenvalues.sum(1).real
        right &= torch.allclose(sums, matrices.diagonal(dim1=1, dim2=2).sum(1), atol=0.1)
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8)).cuda()
    lag()
    model(torch.randn(4, 4, 8, 8, device="cuda")).sum().backward()
    return right and all_equal(model[1].bias.grad, 4 * 6 * 6)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        run(name)
