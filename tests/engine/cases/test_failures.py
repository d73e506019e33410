"""Failures of the driver itself: a dead context, and an error in the middle of a repair."""

import os

import harness
import pytest
from case_checks import results


@pytest.mark.fatal
def test_without_launches_a_fault_lists_what_ended_lately():
    run = harness.guarded("explained_cases", "kernel_fault_after_unmap", level="copies")
    assert (run.status, run.facts["failed"]) == (0, 1), str(run)
    assert [rule for rule, _ in run.verdicts] == ["driver-error"], str(run)
    finding = run.findings[0]
    ended = {(item["kind"], item["state"]): item for item in finding["ranges"]}
    assert int(ended["mapping", "unmapped"]["address"], 16) == run.facts["at_cache"]
    assert ended["plain", "freed"]["size"] == 3000
    for text in (str(finding["result"]), hex(run.facts["at_cache"]), "unmap_block", "free_device"):
        assert text in run.stderr, str(run)


def calls(launch, program, case, trace, prefixes):
    """The symbols with these prefixes that reach the driver."""
    launch(program, case, env={"CUDASIM_TRACE": trace})
    return [line.split()[0] for line in trace.read_text().splitlines() if line.startswith(prefixes)]


def added_calls(program, case, folder, prefixes):
    """What only the guarded run calls: (symbol, its number among the calls of that symbol)."""
    bare = calls(harness.bare, program, case, folder / "bare", prefixes)
    guarded = calls(harness.guarded, program, case, folder / "guarded", prefixes)
    start = len(os.path.commonprefix([bare, guarded]))
    end = len(guarded) - len(os.path.commonprefix([bare[start:][::-1], guarded[start:][::-1]]))
    return [(guarded[i], guarded[: i + 1].count(guarded[i])) for i in range(start, end)]


@pytest.mark.simulator
@pytest.mark.parametrize("which", [0, -1], ids=["first", "last"])
@pytest.mark.parametrize(
    ("program", "case"),
    [
        ("sparse_cases", "holes_in_source"),
        ("sparse_cases", "queued_download"),
        ("sparse_cases", "fill_words"),
        ("registration_cases", "slices_across_three"),
        ("overlap_cases", "scroll_up"),
    ],
)
def test_a_call_returns_the_error_of_a_failed_piece(program, case, which, tmp_path):
    symbol, number = added_calls(program, case, tmp_path, ("cuMemcpy", "cuMemset"))[which]
    run = harness.guarded(program, case, env={"CUDASIM_FAIL": f"{symbol}:{number}:999"})
    assert (run.status, run.facts["result"]) == (0, 999), str(run)
    assert any(finding.get("result") == 999 for finding in run.findings), str(run)


@pytest.mark.simulator
def test_without_scratch_memory_an_overlap_is_reported_and_forwarded(tmp_path):
    program, case = "overlap_cases", "different_pitches"
    own = calls(harness.bare, program, case, tmp_path / "bare", "cuMemAlloc")
    failures = f"cuMemAlloc*:{len(own) + 1}+:2,cuMemHostAlloc:1+:2,cuMemCreate:1+:2"
    run = harness.guarded(program, case, env={"CUDASIM_FAIL": failures})
    assert run.verdicts == [("overlap", "reported")], str(run)
    assert results(run) == results(harness.bare(program, case))
