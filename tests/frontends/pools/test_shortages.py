"""Whichever way a framework runs out of memory, the user is told the lines that hold it."""

import json
import re
import sys

import harness
import pytest
from test_pools import CASES, build_cupy, line, stand_in


def failing(case, *arguments, folder=None, env=None):
    command = [harness.COMMAND, "run", "--", sys.executable, CASES, case, "faulty", *arguments]
    run = harness.bare(*command, folder=folder, env=env)
    assert run.status != 0 and "Traceback" not in run.stderr, str(run)
    return run


def report(folder, kind):
    return harness.bare(harness.COMMAND, "report", "--format", kind, folder).stdout


def holder(run, mark):
    (row,) = re.findall(rf"^ +(\d.*) pool_cases.py:{line(mark)}$", run.stderr, re.MULTILINE)
    return row


@pytest.mark.parametrize(("way", "call"), [("limit", "PyTorch's allocation"), ("driver", "cuMemAlloc")])
def test_pytorchs_error_gives_the_holders_once(way, call, tmp_path):
    run = failing("pytorch_runs_out", stand_in("c10_cuda"), way, folder=tmp_path)
    assert f"{call} of 1 TiB failed on device 0" in run.stderr and f":{line('refused')}" in run.stderr, str(
        run
    )
    assert "20 blocks" in holder(run, "weights") and "growing" not in holder(run, "weights")
    assert "30 blocks" in holder(run, "kept") and "growing" in holder(run, "kept")
    assert run.facts == {"profiled": -(1 << 40)}
    told = json.loads(report(tmp_path, "json"))
    assert (len(told["memory"]), told["processes"][0]["exit_status"]) == (1, 1)
    page = report(tmp_path, "html")
    assert "Out of memory" in page and "exited with status 1" in page and "exited cleanly" not in page


@pytest.mark.parametrize(("way", "call"), [("limit", "PyTorch's allocation"), ("driver", "cuMemAlloc")])
def test_the_error_of_pytorchs_async_backend_gives_the_holders_once(way, call):
    run = failing("pytorch_throws", stand_in("c10_cuda"), "c10/cuda/CUDAMallocAsyncAllocator.cpp", way)
    assert re.search(f"{call} of (1 TiB|1024.* GiB) failed on device 0", run.stderr), str(run)
    assert f":{line('thrown')}" in run.stderr and run.facts == {"whole": 1}, str(run)


def test_another_error_with_the_same_text_is_no_shortage():
    run = failing("pytorch_throws", stand_in("c10_cuda"), "my_extension.cpp", "limit")
    assert "failed on device" not in run.stderr and run.facts == {"whole": 1}, str(run)


def test_a_line_that_made_a_pool_grow_is_not_shown_as_its_holder_at_exit(tmp_path):
    failing("pytorch_runs_out", stand_in("c10_cuda"), "limit", folder=tmp_path)
    assert [held.get("pool") for held in json.loads(report(tmp_path, "json"))["held"]] == [True]
    assert " of a pool, which grew here " in report(tmp_path, "text").split("Still held at exit")[1]


def test_weights_are_not_growing_even_if_the_next_allocation_fails():
    run = failing("weights_alone", stand_in("c10_cuda"))
    assert "100 blocks" in run.stderr and "growing" not in run.stderr, str(run)


@pytest.mark.simulator
def test_cupys_limit_gives_the_holders(tmp_path):
    build_cupy(tmp_path)
    run = failing("cupy_runs_out", env={"PYTHONPATH": tmp_path})
    assert "CuPy's allocation of 1 GiB failed" in run.stderr and "4000 B" in holder(run, "held"), str(run)


@pytest.mark.parametrize("allocator", [None, "platform"])
def test_no_line_is_blamed_for_jaxs_pool(allocator):
    plugin = harness.program(harness.PROGRAMS / "pools/xla_cuda_plugin.so")
    run = failing("jax_runs_out", plugin, env={"XLA_PYTHON_CLIENT_ALLOCATOR": allocator})
    said = re.search(r"8 MiB +1 allocation +JAX +its pool, which memguard cannot see into", run.stderr)
    assert (said is None, f"pool_cases.py:{line('first array')}" in run.stderr) == (bool(allocator),) * 2, (
        str(run)
    )


def test_a_line_stands_once_among_what_is_held_at_exit(tmp_path):
    harness.guarded(sys.executable, CASES, "one_line_by_two_ways", "twin", folder=tmp_path)
    (held,) = json.loads(report(tmp_path, "json"))["held"]
    assert (held["count"], held["bytes"]) == (2, 8192)
