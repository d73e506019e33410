"""Blocks in the pools of the real PyTorch and CuPy."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.frameworks, pytest.mark.slow]

SCRIPT = Path(__file__).with_name("pool_workloads.py")
ALLOCATORS = pytest.mark.parametrize("allocator", [None, "expandable_segments:True"])


def guarded(module, *arguments, allocator=None):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} is not installed")
    env = {"PYTORCH_CUDA_ALLOC_CONF": allocator, "PYTORCH_ALLOC_CONF": None}
    run = harness.guarded(sys.executable, SCRIPT, *arguments, env=env, timeout=150)
    assert run.status == 0, str(run)
    return run


def fault(module, name, rule, allocator=None):
    """The faulty run and its finding's blocks, once the twin has raised nothing."""
    with ThreadPoolExecutor(2) as pool:
        run, twin = pool.map(lambda more: guarded(module, name, *more, allocator=allocator), [[], ["twin"]])
    assert not twin.findings and twin.summary["blocks"] > 0, str(twin)
    assert run.verdicts == [(rule, "reported")] and "notes" not in run.summary, str(run)
    return run, [part for part in run.findings[0]["ranges"] if part["kind"] == "block"]


def mark(frames):
    """The comment on the innermost line of the script."""
    number = next(frame["line"] for frame in frames if frame["file"] == str(SCRIPT))
    return SCRIPT.read_text().splitlines()[number - 1].partition("  # ")[2]


@ALLOCATORS
def test_a_copy_into_the_next_tensor(allocator):
    run, (target, neighbour) = fault("torch", "wrong_element_size", "block-overrun", allocator)
    assert (run.facts, target["size"]) == ({"intact": "False"}, 4000)
    assert (mark(target["made_python"]), mark(neighbour["made_python"])) == ("target", "neighbour")


@ALLOCATORS
def test_a_freed_tensor_beside_the_profiler_and_the_history(allocator):
    run, (block,) = fault("torch", "freed_while_profiled", "block-freed", allocator)
    assert run.facts == {"profiled": "True", "recorded": "True"}
    assert (mark(block["made_python"]), mark(block["ended_python"])) == ("padded", "deleted")
    assert block["made_python"][0]["file"].endswith("torch/nn/functional.py")


def test_a_tensor_that_a_backward_pass_frees_stands_at_its_call():
    run, (block,) = fault("torch", "freed_by_backward", "block-freed")
    assert [frame["function"] for frame in block["ended_python"]] == ["<backward pass>", "freed_by_backward"]
    assert "<backward pass>" in run.stderr, str(run)


@ALLOCATORS
def test_graphs_raise_nothing(allocator):
    run = guarded("torch", "graph_replays", allocator=allocator)
    assert (run.findings, run.facts) == ([], {"right": "True"}), str(run)


def test_an_allocator_without_blocks_gets_a_note():
    run = guarded("torch", "wrong_element_size", "twin", allocator="backend:cudaMallocAsync")
    assert not run.findings and "told of no blocks" in run.summary["notes"][0], str(run)


def test_a_cupy_view_that_outlives_its_owner_in_another_thread():
    run, (block,) = fault("cupy", "view_outlives_owner", "block-freed")
    assert (block["size"], int(block["stream"], 16)) == (4000, run.facts["stream"])
    assert (mark(block["made_python"]), mark(block["ended_python"])) == ("owner", "dropped")
