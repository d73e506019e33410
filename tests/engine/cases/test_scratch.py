"""Repairs keep the program's order and blocking, give their memory back, and outlive contexts."""

import harness
import pytest
from case_checks import DELIVERED, CaseTests, Fault, assert_facts

ACCEPTED = {"result": 0}
FAILS = {"result": 1}


def overlap(name, count, call="cuMemcpyDtoDAsync", bare=ACCEPTED, **facts):
    guarded = {**DELIVERED, **facts}
    return Fault(name, "overlap", "fixed", call, bare, guarded, twin=None, count=count, racy=True)


def in_contexts(name):
    details = {"twin": None, "count": None, "also_breaks": "sparse-span"}
    return Fault(name, "overlap", "fixed", "cuMemcpy2DAsync", FAILS, **details)


class TestScratch(CaseTests):
    program = "scratch_cases"
    tested_elsewhere = ["graphs_come_and_go", "faults_in_two_contexts"]
    faults = [
        overlap("streams_that_wait_for_another", None),
        overlap("stream_with_the_handle_of_a_waiting_one", None),
        overlap("parallel_branches", 2, blocks=2, roots=2),
        overlap("parallel_branches_on_one_stream", 2, blocks=2, roots=2),
        overlap("one_branch_on_two_streams", 2, blocks=1, roots=1),
        overlap("memory_marked_as_synchronous", 1, "cuMemcpyDtoD", {**ACCEPTED, "waited": 1}, waited=1),
        overlap("context_marked_as_synchronous", 1, "cuMemcpyDtoD", {**ACCEPTED, "waited": 1}, waited=1),
        overlap("memory_that_is_not_marked", 1, "cuMemcpyDtoD", {**ACCEPTED, "waited": 0}, waited=0),
        in_contexts("detached_contexts"),
        in_contexts("green_contexts"),
        in_contexts("green_context_that_held_the_primary_one"),
        Fault(
            "download_after_a_detach",
            "use-after-free",
            "refused",
            "cuMemcpyDtoH",
            FAILS,
            FAILS,
            ACCEPTED,
            ranges=[("plain", "reset")],
        ),
        Fault(
            "overrun_after_its_green_context",
            "out-of-bounds",
            "refused",
            "cuMemcpyDtoH",
            twin=None,
            ranges=[("plain", "live")],
        ),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case", ["detached_contexts", "green_contexts", "green_context_that_held_the_primary_one"]
)
def test_each_context_loads_the_kernel_anew(case):
    run = harness.guarded("scratch_cases", case, repair="kernel")
    assert_facts(run, DELIVERED)
    assert run.findings[0]["pieces"][0]["step"] == "strided", str(run)


@pytest.mark.exclusive
def test_graphs_give_their_scratch_memory_back():
    run = harness.guarded("scratch_cases", "graphs_come_and_go")
    assert_facts(run, DELIVERED)
    assert run.facts["mib_while_alive"] >= 8 * 32 and run.facts["mib_afterwards"] < 32, str(run)


@pytest.mark.simulator
def test_each_context_has_its_own_first_fault():
    run = harness.guarded("scratch_cases", "faults_in_two_contexts")
    assert run.facts["failed"] == 6, str(run)
    assert run.summary["reported"] + run.summary["refused"] == 2 and {rule for rule, _ in run.verdicts} == {
        "driver-error"
    }, str(run)
