"""Random programs on several streams: correct ones are left alone, and racy ones end in issue order."""

import os

import harness
import pytest

PROGRAMS = 200 if harness.REAL_DRIVER else 40
SEQUENCE = {"RANDOM_SEED": os.environ.get("RANDOM_SEED", 1), "RANDOM_PROGRAMS": PROGRAMS}
SEQUENCE["RANDOM_NO_LINEAR_UPLOADS"] = int(harness.REAL_DRIVER)


def run_programs(launch, case):
    run = launch("random_programs", case, env=SEQUENCE, timeout=200)
    assert (run.status, run.facts.get("programs")) == (0, PROGRAMS), str(run)
    return run


@pytest.mark.parametrize(
    ("case", "unused"),
    [("ordered", []), ("correct", []), ("late_memory", []), ("concurrent", ["by_context_sync"])],
)
def test_correct_programs_are_unchanged(case, unused):
    bare = run_programs(harness.bare, case)
    assert [key for key, count in bare.facts.items() if count == 0] == [*unused, "wrong"], str(bare)
    run = run_programs(harness.guarded, case)
    assert run.facts == bare.facts, str(run)
    assert not run.findings and not run.records("warning") and "memguard" not in run.stderr, str(run)
    assert not run.summary.get("waited_us") and not run.summary.get("not_judged"), run.summary


def test_racy_programs_go_wrong_without_memguard(record_property):
    wrong = run_programs(harness.bare, "racy").facts["wrong"]
    record_property("figure", f"without memguard {wrong} of {PROGRAMS} racy programs end with wrong bytes")
    assert wrong >= PROGRAMS // 4


def test_racy_programs_end_with_the_bytes_of_their_issue_order():
    run = run_programs(harness.guarded, "racy")
    assert run.facts["wrong"] == 0 and set(run.verdicts) == {("stream-race", "fixed")}, str(run)
