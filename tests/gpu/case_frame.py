"""The frame of a PyTorch program with cases: `program.py NAME[.twin]...`. See support/gpu_cases.py.

A case takes `faulty`, and gives whether its result is right. A `# name` marks a line for the tests.
"""

import ctypes
import functools
import itertools
import json
import os
import sys
import time
import traceback

import torch

_process = ctypes.CDLL(None)  # has the functions of support/hold.h
_process.new_hold.restype = ctypes.c_void_p
_values = itertools.count(1)
_rehearsing = False


def new_value():
    """One that no earlier case has left in memory. It is exact in every floating type."""
    return float(next(_values) % 128 + 1)


def full(value, *shape, **options):
    return torch.full(shape, value, device="cuda", **options)


def all_equal(tensor, value):
    return bool((tensor.cpu() == value).all())


@functools.cache
def side_stream(_number=0):
    return torch.cuda.Stream()


def hold():
    """Keeps the current stream behind the CPU until finish(), or until memguard waits."""
    if not _rehearsing:
        stream, number = torch.cuda.current_stream().cuda_stream, _process.new_hold()
        launch = ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc
        assert launch(ctypes.c_void_p(stream), _process.wait_for_release, ctypes.c_void_p(number)) == 0


def finish(overtaking=None):
    """Waits for all work. A stream that nothing puts behind the held one gets to its end first."""
    if overtaking is not None:
        overtaking.synchronize()
    _process.release_holds()
    torch.cuda.synchronize()


def lag(cycles=20_000_000):
    """Lets launches pile up, in code that may wait for the GPU by itself and so cannot be held."""
    torch.cuda._sleep(cycles)


def rehearsed(case):
    """Runs the correct form first, with no hold: a kernel's first launch waits for the device."""

    def both(faulty):
        global _rehearsing
        _rehearsing = True
        try:
            assert case(False), "the rehearsal's result is wrong"
        finally:
            _rehearsing = False
        torch.cuda.synchronize()
        return case(faulty)

    return both


def _write(record):
    with open("cases.jsonl", "ab", buffering=0) as file:
        file.write(json.dumps(record).encode() + b"\n")


def run(name, case=None):
    """Adds what came of the case to cases.jsonl, with the times between which its findings lie."""
    case = case or getattr(sys.modules["__main__"], name.removesuffix(".twin"))
    record = {"type": "case", "name": name, "pid": os.getpid(), "start": time.time_ns() // 1000}
    _write({**record, "end": sys.maxsize, "error": "the process died"})  # unless a second record follows
    torch.set_num_threads(1)
    torch.manual_seed(0)
    try:
        record["right"] = bool(case(not name.endswith(".twin")))
        finish()
    except Exception:
        record["error"] = traceback.format_exc()
        _process.release_holds()
    _write({**record, "end": time.time_ns() // 1000})


def fork_each(work, items, at_once):
    """Calls `work` for each item in a child, which has the imports already and starts CUDA for itself."""
    assert not torch.cuda.is_initialized()
    for started, item in enumerate(items):
        if started >= at_once:
            os.wait()
        if os.fork() == 0:
            work(item)
            sys.exit()
    for _ in items[:at_once]:
        os.wait()
