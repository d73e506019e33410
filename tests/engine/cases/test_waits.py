"""A wait is short behind a kernel that may be waiting too, and is never given up twice."""

import harness
import pytest
from case_checks import DELIVERED, CaseTests, Correct, assert_facts, race

NO_WAIT = {**DELIVERED, "rounds_with_a_wait": 0}
ONE_WAIT = {**DELIVERED, "rounds_with_a_wait": 1}
LONG_WAIT_US = 3_000_000


class TestWaits(CaseTests):
    program = "wait_cases"
    faults = [race("race_behind_a_kernel_that_has_ended", "cuMemcpyDtoDAsync")]
    correct = [
        Correct("mail", NO_WAIT),
        Correct("upload_behind_a_doorbell", NO_WAIT),
        Correct("flag_with_the_producer_first"),
        Correct("flag_with_the_consumer_first"),
        Correct("flag_in_managed_memory"),
        Correct("fill_in_a_full_queue", env={"CUDASIM_QUEUE_LENGTH": 64}),
    ]
    tested_elsewhere = [
        "fill_behind_a_waiting_kernel",
        "download_beside_a_kernel",
        "stuck_stream_and_then_a_race",
    ]

    def test_report(self, fault, outcome):
        """This mode does not wait, so it may never learn that the kernel has ended."""
        run = outcome(fault, "report")
        assert_facts(run, fault.bare)
        assert run.verdicts in ([], [(fault.rule, "reported")]), str(run)


@pytest.mark.parametrize("mode", ["fix", "strict"])
def test_the_wait_behind_an_opaque_kernel_is_short_silent_and_counted(mode):
    run = harness.guarded("wait_cases", "fill_behind_a_waiting_kernel", mode=mode)
    assert (run.status, run.facts, run.findings) == (0, ONE_WAIT, []), str(run)
    assert run.summary["not_judged"] == 1 and 0 < run.summary["waited_us"] < LONG_WAIT_US // 2, run.summary


def test_a_download_is_proved_once_for_its_line():
    run = harness.guarded("wait_cases", "download_beside_a_kernel")
    assert (run.status, run.facts, run.findings) == (0, ONE_WAIT, []), str(run)


@pytest.mark.parametrize("case", ["fill_behind_a_waiting_kernel", "download_beside_a_kernel"])
def test_those_programs_are_correct(case):
    assert harness.bare("wait_cases", case).facts == NO_WAIT


@pytest.mark.slow
def test_a_long_wait_is_given_up_once_and_exempts_nothing():
    case = "stuck_stream_and_then_a_race"
    assert harness.bare("wait_cases", case).facts["bytes"] == "wrong"
    run = harness.guarded("wait_cases", case)
    assert (run.status, run.facts) == (0, {**ONE_WAIT, "waited": 0}), str(run)
    *stuck, later = run.verdicts
    assert (set(stuck), later) == ({("stream-race", "reported")}, ("stream-race", "fixed")), str(run)
    assert len({finding["site"] for finding in run.findings[:-1]}) == 1 and "3 s" in run.stderr, str(run)
    assert run.summary["waited_us"] >= LONG_WAIT_US and not run.summary.get("not_judged"), run.summary
