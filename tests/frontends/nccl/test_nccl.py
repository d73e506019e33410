"""Collectives, on the stand-in or on one rank of the real NCCL."""

import harness
import pytest
import toolkit
from case_checks import DELIVERED, SEGFAULTS, CaseTests, Correct, Fault, assert_facts

INVALID_ARGUMENT = 4
REFUSED = {"result": INVALID_ARGUMENT, "bytes": "untouched"}
FAILS = {"result": INVALID_ARGUMENT}
ACCEPTED = {"result": 0}
OLD_BYTES = {"result": 0, "bytes": "wrong"}


@pytest.fixture(autouse=True)
def library_path(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", toolkit.search_path("libnccl.so.2")["LD_LIBRARY_PATH"])


def refused(name, call, *says, rule="out-of-bounds", bare=ACCEPTED, guarded=REFUSED, **details):
    """What the real library makes of these without memguard differs from release to release."""
    return Fault(name, rule, "refused", call, bare, guarded, says=says, only="simulator", **details)


def race(name, call, *says, **details):
    return Fault(name, "stream-race", "fixed", call, OLD_BYTES, says=says, **details)


class TestNccl(CaseTests):
    program = "nccl_cases"
    tested_elsewhere = ["every_call_of_one_rank", "every_call_of_a_root", "every_call_of_another_rank"]
    faults = [
        refused("count_in_bytes", "ncclAllReduce", "receive buffer has 400 elements of 4 B", 1600, 400),
        refused(
            "freed_gradient",
            "ncclAllReduce",
            "send buffer",
            rule="use-after-free",
            bare=SEGFAULTS,
            guarded=FAILS,
        ),
        refused("receive_in_a_group", "ncclRecv", 400, 399),
        refused("one_of_a_group", "ncclAllReduce", 400, 396),
        refused("put_overrun", "ncclPutSignal", "send buffer", 400, 396),
        race("missing_signal", "cuMemcpyDtoDAsync", only="simulator"),
        refused("found_by_dlsym", "ncclAllGather", "for each of 1 rank", guarded=FAILS, twin=None),
        race("result_read_too_early", "cuMemcpyDtoDAsync", "ncclAllReduce"),
        race("input_not_yet_written", "ncclAllReduce", "cuMemcpyDtoDAsync"),
        race("event_inside_the_group", "cuMemcpyDtoDAsync", "ncclGroupEnd"),
    ]
    correct = [
        Correct("captured_overrun.twin"),
        Correct("group_before_its_input.twin"),
        Correct("one_communicator_on_two_streams", only="simulator"),
        # With one rank, the real library copies at once, even in a group.
        Correct("group_with_an_invalid_type", REFUSED, only="simulator"),
        Correct("put_awaited", only="simulator"),
        Correct("signals_in_groups", only="simulator"),
        Correct("root_reads_what_it_broadcasts"),
    ]
    tested_elsewhere += ["captured_overrun", "group_before_its_input"]

    def test_a_captured_overrun_is_refused(self):
        run = harness.guarded(self.program, "captured_overrun")
        assert_facts(run, REFUSED)
        assert run.verdicts == [("out-of-bounds", "refused")]

    def test_a_group_waits_for_its_input(self):
        assert_facts(harness.bare(self.program, "group_before_its_input"), OLD_BYTES)
        run = harness.guarded(self.program, "group_before_its_input")
        assert_facts(run, DELIVERED)
        assert run.verdicts == [("stream-race", "fixed")] and run.findings[0]["call"] == "ncclGroupEnd"

    def test_a_group_is_always_ended(self):
        run = harness.guarded(self.program, "group_before_its_input", mode="strict")
        assert (run.facts["result"], run.verdicts[0]) == (0, ("stream-race", "fixed")), str(run)

    @pytest.mark.parametrize(
        ("case", "one_buffer"),
        [
            ("every_call_of_one_rank", "bcast"),
            pytest.param("every_call_of_a_root", "bcast", marks=pytest.mark.simulator),
            pytest.param(
                "every_call_of_another_rank",
                "bcast reduce broadcast gather scatter",
                marks=pytest.mark.simulator,
            ),
        ],
    )
    def test_every_call_needs_just_its_own_buffers(self, case, one_buffer):
        run = harness.guarded(self.program, case)
        calls = (
            "all_reduce reduce reduce_scatter broadcast bcast all_gather all_to_all gather scatter".split()
        )
        assert_facts(run, {name: "s04" if name in one_buffer.split() else "s044" for name in calls})
        assert set(run.verdicts) == {("out-of-bounds", "refused")}
