"""No operator of PyTorch raises a finding."""

import sys
from pathlib import Path

import pytest
from gpu_cases import launch, needs

pytestmark = [pytest.mark.gpu, pytest.mark.operators, pytest.mark.slow, needs("torch")]

SHARES = 6


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize("way", ["guarded", "deep"])
def test_samples_after_an_empty_cache(way, share, record_property):
    run = launch(way, sys.executable, Path(__file__).with_name("operator_samples.py"), share, SHARES)
    assert (run.status, run.verdicts, run.records("warning")) == (0, [], []), str(run)
    operators, failed = run.facts["operators"], run.facts["failed"]
    record_property("figure", f"{operators - failed} of {operators} operators of share {share} ran")
    assert operators > 500 // SHARES and failed <= operators // 10, str(run)
    assert sum(summary.get("blocks", 0) for summary in run.records("summary")) > operators, str(run)
