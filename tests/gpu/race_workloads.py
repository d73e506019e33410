"""The race of the README, which stands alone: `race_workloads.py NAME [twin]` prints if it came out right."""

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


if __name__ == "__main__":
    workload, stream = globals()[sys.argv[1]], torch.cuda.Stream()
    workload(True, 3.0, stream)  # a kernel's first launch waits for the device, which would hide the race
    torch.cuda.synchronize()
    tensor, expected = workload(len(sys.argv) > 2, 5.0, stream)
    torch.cuda.synchronize()
    print(f"right={int(bool((tensor == expected).all()))}")
