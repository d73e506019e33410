"""The choice of the launch behind an error: the guilty one, or none."""

import harness
import pytest
from case_checks import functions

pytestmark = pytest.mark.fatal

LAUNCHES = 30
NO_MARKS = {"CUDASIM_FAIL": "cuStreamWriteValue32:1+:801"}
BLOCKING = {"CUDA_LAUNCH_BLOCKING": 1}
ASSERT_TEXT = (
    "range.cu:42: void in_range(unsigned int): block: [0,0,0], thread: [0,0,0] Assertion `ok != 0` failed.\n"
)


def fault_of(case, error, env=None):
    """The run, its finding, and the launches that fit."""
    run = harness.guarded("guilty_cases", case, env=env)
    assert run.verdicts == [("driver-error", "reported")], str(run)
    (finding,) = run.findings
    assert run.facts["error"] == finding["result"] == error, str(run)
    launches = finding["fault"]["launches"]
    assert all(f"case_{case}" in functions(launch["stack"]) for launch in launches), launches
    return run, finding, launches[: finding["fault"]["fitting"]]


def guilt(launches):
    return ["guilty_line" in functions(launch["stack"]) for launch in launches]


def without_marks(*values):
    return pytest.param(*values, NO_MARKS, marks=pytest.mark.simulator, id=f"{values[0]}-without_marks")


@pytest.mark.parametrize(
    ("case", "error", "kernel", "env"),
    [
        ("trap_among_spaced_launches", 719, "trap_at_once", None),
        ("assert_among_launches_of_the_same_kernel", 710, "in_range", None),
        ("null_before_another_null", 700, "store_word", None),
        ("trap_beside_a_held_stream", 719, "trap_at_once", None),
        ("assert_among_other_kernels", 710, "in_range", None),
        without_marks("assert_among_other_kernels", 710, "in_range"),
        without_marks("trap_among_pytorchs_kernels", 719, "trap_at_once"),
    ],
)
def test_the_guilty_launch_is_named_alone(case, error, kernel, env):
    run, finding, fitting = fault_of(case, error, env)
    assert finding.get("kernel", "").startswith(kernel) and guilt(fitting) == [True], str(run)
    assert kernel in run.stderr and "launched at" in run.stderr, str(run)


def test_marks_leave_a_handful_with_the_guilty_one_in_it():
    run, finding, fitting = fault_of("trap_among_close_launches", 719)
    assert any(guilt(fitting)) and ("kernel" in finding) == (len(fitting) == 1), str(run)


@pytest.mark.simulator
def test_if_several_fit_none_is_named_and_all_are_logged():
    run, finding, fitting = fault_of("trap_among_spaced_launches", 719, NO_MARKS)
    assert "kernel" not in finding and len(fitting) == LAUNCHES and guilt(fitting).count(True) == 1, str(run)
    assert "store_word" in run.stderr, str(run)


def test_a_blocking_launch_returns_its_own_fault():
    run, finding, fitting = fault_of("trap_in_a_blocking_launch", 719, BLOCKING)
    assert finding["kernel"].startswith("trap_at_once") and len(fitting) == 1, str(run)


def test_a_blocking_launch_is_not_blamed_for_the_graph_before_it():
    run, finding, fitting = fault_of("trap_in_a_graph_before_a_blocking_launch", 719, BLOCKING)
    assert "store_word" not in finding.get("kernel", ""), str(run)
    assert any(launch["kernel"].startswith("trap_at_once") for launch in fitting), str(run)


def test_in_a_graph_the_replay_and_the_nodes_that_fit_are_given():
    run, finding, fitting = fault_of("trap_in_a_graph", 719)
    assert "kernel" not in finding and {launch["call"] for launch in fitting} == {"cuGraphLaunch"}, str(run)
    assert sorted(launch["kernel"].partition("(")[0] for launch in fitting) == ["store_word", "trap_at_once"]


def test_an_asserts_text_names_a_node_and_is_printed_as_ever():
    run, finding, fitting = fault_of("assert_in_a_graph", 710)
    assert finding["kernel"].startswith("in_range") and [one["call"] for one in fitting] == ["cuGraphLaunch"]
    bare = harness.bare("guilty_cases", "assert_in_a_graph")
    assert ASSERT_TEXT in bare.stderr and run.stderr.count(ASSERT_TEXT) == 1, str(run)
    assert "ok != 0" in "\n".join(finding["message"]), str(run)
