"""PyTorch's out-of-memory error leads to the line that holds the memory."""

import importlib.util
import re
import sys
from pathlib import Path

import harness
import pytest

pytestmark = [pytest.mark.gpu, pytest.mark.exclusive]


@pytest.mark.parametrize("allocator", ["", "expandable_segments:True"])
def test_a_loop_that_keeps_its_losses_is_blamed_by_its_line(allocator):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("needs torch")
    script = Path(__file__).with_name("kept_losses.py")
    run = harness.bare(
        harness.COMMAND, "run", "--", sys.executable, script, env={"PYTORCH_CUDA_ALLOC_CONF": allocator}
    )
    assert run.status == 1 and "OutOfMemoryError" in run.stderr, str(run)
    assert re.search(
        r"there:\n +[\d.]+ GiB +[\d,]+ blocks +growing +<module> +kept_losses.py:9\n", run.stderr
    ), str(run)
