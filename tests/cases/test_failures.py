"""Failures of the driver itself: a dead context, and an error in the middle of a repair."""

import harness
import pytest


@pytest.mark.fatal
def test_the_first_sticky_fault_lists_what_ended_lately():
    run = harness.guarded("explained_cases", "kernel_fault_after_unmap")
    assert (run.status, run.facts["failed"]) == (0, 1), str(run)
    assert [rule for rule, _ in run.verdicts] == ["driver-error"], str(run)
    finding = run.findings[0]
    ended = {(item["kind"], item["state"]): item for item in finding["ranges"]}
    assert int(ended["mapping", "unmapped"]["address"], 16) == run.facts["at_cache"]
    assert ended["plain", "freed"]["size"] == 3000
    for text in (str(finding["result"]), hex(run.facts["at_cache"]), "unmap_block", "free_device"):
        assert text in run.stderr, str(run)
