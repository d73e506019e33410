"""PyTorch's out-of-memory error leads to the line that holds the memory."""

import importlib.util
import re
import sys
from pathlib import Path

import harness
import pytest

pytestmark = pytest.mark.gpu

OVER_ITS_LIMIT = """import torch
torch.cuda.set_per_process_memory_fraction(0.001)
kept = [torch.empty(1 << 20, device="cuda") for _ in range(5)]
torch.empty(1 << 29, device="cuda")
"""
IN_THE_BACKWARD_PASS = """import torch
weights = torch.ones(1, device="cuda", requires_grad=True).expand(1 << 26)
loss = weights.norm()
torch.cuda.set_per_process_memory_fraction(0.001)
loss.backward()
"""


def run_out(script, allocator):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    run = harness.bare(
        harness.COMMAND, "run", "--", sys.executable, script, env={"PYTORCH_CUDA_ALLOC_CONF": allocator}
    )
    assert run.status == 1 and "OutOfMemoryError" in run.stderr, str(run)
    return run


@pytest.mark.frameworks
@pytest.mark.parametrize("allocator", ["", "backend:cudaMallocAsync"])
def test_a_limit_that_the_program_has_set_gives_the_holders_too(allocator, tmp_path):
    script = tmp_path / "limited.py"
    script.write_text(OVER_ITS_LIMIT)
    run = run_out(script, allocator)
    assert "allocation of 2 GiB failed" in run.stderr, str(run)
    assert re.search(r"there:\n +20 MiB +5 [a-z ]+ <module> +limited.py:3\n", run.stderr), str(run)


@pytest.mark.frameworks
def test_a_failure_in_the_backward_pass_stands_at_its_call(tmp_path):
    script = tmp_path / "backward.py"
    script.write_text(IN_THE_BACKWARD_PASS)
    run = run_out(script, "")
    assert re.search(r"called at +<module> +\S*backward.py:5\n +through +<backward pass>", run.stderr), str(
        run
    )


@pytest.mark.exclusive
@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_a_loop_that_keeps_its_losses_is_blamed_by_its_line(allocator):
    run = run_out(Path(__file__).with_name("kept_losses.py"), allocator)
    assert re.search(
        r"there:\n +[\d.]+ GiB +[\d,]+ blocks +growing +<module> +kept_losses.py:9\n", run.stderr
    ), str(run)
