"""PyTorch programs on two streams: `race_workloads.py NAME [twin]`. Each prints if its result is right."""

import sys

import torch

COUNT = 1 << 18


def fall_behind():
    torch.cuda._sleep(1_000_000_000)


def weights_used_too_early(ordered, value, side):
    host = torch.full((COUNT,), value).pin_memory()
    with torch.cuda.stream(side):
        fall_behind()
        weights = host.cuda(non_blocking=True)  # earlier
    if ordered:
        torch.cuda.current_stream().wait_stream(side)
    return weights + 1, value + 1  # later


def activations_read_too_early(ordered, value, side):
    inputs = torch.full((COUNT,), value, device="cuda")
    fall_behind()
    hidden = inputs * 2  # earlier
    if ordered:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        return hidden - 1, 2 * value - 1  # later


def freed_under_a_side_stream(ordered, value, side):
    batch = torch.full((COUNT,), value, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result = torch.empty_like(batch)
        fall_behind()
        torch.neg(batch, out=result)  # earlier
    if ordered:
        batch.record_stream(side)
    del batch
    torch.ones(COUNT, device="cuda")  # later
    return result, -value


if __name__ == "__main__":
    workload, stream = globals()[sys.argv[1]], torch.cuda.Stream()
    workload(True, 3.0, stream)  # a kernel's first launch waits for the device, which would hide the race
    torch.cuda.synchronize()
    tensor, expected = workload(len(sys.argv) > 2, 5.0, stream)
    torch.cuda.synchronize()
    print(f"right={int(bool((tensor == expected).all()))}")
