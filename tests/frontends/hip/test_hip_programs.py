"""HIP tests that need more than a table row: whole programs, several processes, and unknown releases."""

import signal

import harness
import pytest
from hip_runtimes import NO_PEER_PATH, REAL, program_for

pytestmark = pytest.mark.simulator

ARRIVED = "status 0, GPU 1 holds 1 2 3 4\n"
STAGED = [("peer-unreachable", "fixed")]


def test_the_runtime_of_2020_crashes_on_a_copy_between_gpus():
    program, env = program_for("copy_between_gpus", "fake"), {"FAKE_HIP": "2020"}
    assert harness.bare(program, env=env).status == -signal.SIGSEGV
    run = harness.guarded(program, env=env)
    assert (run.status, run.stdout, run.verdicts) == (0, ARRIVED, STAGED), str(run)


@pytest.mark.parametrize("case", ["fault_of_a_stub", "fault_of_a_module_function"])
def test_a_fault_names_its_kernel_and_its_launch(case):
    program = program_for("hip_cases", "fake")
    run = harness.guarded(program, case)
    assert run.facts == harness.bare(program, case).facts == {"result": 700}
    assert run.verdicts == [("driver-error", "reported")], str(run)
    assert "The kernel attend " in run.stderr and "prepare" not in run.stderr
    assert f"launched at  case_{case}" in run.stderr
    twin = harness.guarded(program, f"{case}.twin")
    assert (twin.facts, twin.verdicts) == ({"result": 0}, []), str(twin)


@pytest.mark.parametrize("runtime", REAL)
def test_a_copy_that_the_runtime_stages_is_left_alone(runtime):
    run = harness.guarded(program_for("copy_between_gpus", runtime), env=NO_PEER_PATH)
    assert (run.status, run.stdout, run.stderr, run.verdicts) == (0, ARRIVED, "", []), str(run)


@pytest.mark.parametrize("runtime", REAL)
def test_rows_between_gpus_go_through_the_host(runtime):
    program = program_for("copy_between_gpus", runtime)
    assert harness.bare(program, "rows", env=NO_PEER_PATH).status != 0
    run = harness.guarded(program, "rows", env=NO_PEER_PATH)
    assert (run.status, run.stdout, run.verdicts) == (0, ARRIVED, STAGED), str(run)


@pytest.mark.parametrize("runtime", [*REAL, "fake"])
def test_a_runtime_loaded_locally_by_a_plugin_is_guarded(runtime):
    plugin = harness.program(program_for("hip_plugin", runtime))
    bare = harness.bare("hip_plugin_host", plugin)
    assert bare.facts == {"visible_before": 0, "result": 0, "bytes": "wrong"}, str(bare)
    run = harness.guarded("hip_plugin_host", plugin)
    assert run.facts == {"visible_before": 0, "result": 0, "bytes": "right"}, str(run)
    assert (run.status, run.verdicts) == (0, [("overlap", "fixed")]), str(run)


@pytest.mark.parametrize("runtime", [*REAL, "fake"])
def test_every_form_of_copy_and_fill_is_read_rightly(runtime):
    program = program_for("hip_cases", runtime)
    forms = set(harness.bare(program, "every_form.twin").facts)
    assert len(forms) >= {"rocm5": 39, "rocm6": 44, "fake": 9}[runtime]

    exact = harness.guarded(program, "every_form.twin")
    assert (exact.facts, exact.verdicts) == (dict.fromkeys(forms, "0:right"), []), str(exact)

    beyond = harness.guarded(program, "every_form")
    assert beyond.facts == dict.fromkeys(forms, "1:untouched"), str(beyond)
    assert beyond.verdicts == [("out-of-bounds", "refused")] * len(forms)
    assert {finding["call"] for finding in beyond.findings} == {form.removesuffix("_spt") for form in forms}


@pytest.mark.parametrize("runtime", REAL)
@pytest.mark.parametrize("exporter_does", ["keep", "free", "exit"])
def test_memory_whose_exporter_has_let_go_is_reported(runtime, exporter_does):
    run = harness.guarded(program_for("hip_sharing", runtime), exporter_does)
    assert (run.status, run.facts["result"], run.facts["bytes"]) == (0, 0, "right"), str(run)
    if exporter_does == "keep":
        assert not run.findings, str(run)
        return
    assert run.verdicts == [("ipc-orphan", "reported")], str(run)
    assert str(run.facts["exporter"]) in run.stderr
    assert exporter_does == "exit" or "export_buffer" in run.stderr, str(run)


@pytest.mark.parametrize("launch", [harness.bare, harness.guarded])
def test_a_program_ends_cleanly_when_the_runtimes_handlers_are_late(launch):
    program = program_for("hip_cases", "rocm6")
    run = launch(program, "memory_that_a_graph_owns", env={"HSA_STANDIN_LATE_HANDLERS": 1})
    assert (run.status, run.facts) == (0, {"result": 0, "bytes": "right"}), str(run)


def test_a_second_release_is_refused():
    """Bare, the runtime writes to freed heap memory, with no outcome that a test could expect."""
    program = program_for("hip_cases", "rocm6")
    run = harness.guarded(program, "release_twice")
    assert (run.status, run.facts["result"], run.verdicts) == (0, 1, [("bad-free", "refused")]), str(run)
    twin = harness.guarded(program, "release_twice.twin")
    assert (twin.status, twin.facts["result"], twin.verdicts) == (0, 0, []), str(twin)


def test_an_unknown_release_is_guarded_only_where_no_layout_matters():
    cases = ["driver_form_past_an_allocation", "slice_height_left_at_zero", "overlap_upwards"]
    run = harness.guarded(program_for("hip_cases", "fake"), *cases, env={"FAKE_HIP": "future"})
    assert (run.status, run.facts["bytes"]) == (0, "right"), str(run)
    # The runtime rejects the first call by itself, and memguard does not claim to know why.
    assert run.verdicts == [("driver-error", "refused"), ("overlap", "fixed")], str(run)
    assert len(run.records("warning")) == run.stderr.count("HIP 99.0") == 1, str(run)


def test_random_sparse_copies_through_amds_runtime():
    program, copies = program_for("hip_random", "rocm6"), 500
    bare = harness.bare(program, "deliverable", env={"RANDOM_COPIES": copies, "RANDOM_CAPTURE": 0})
    assert bare.status == 0 and bare.facts["deliverable_failed"] > copies / 5, str(bare)

    cases = ["deliverable", "holes", "overlaps"]
    run = harness.guarded(program, *cases, env={"RANDOM_COPIES": copies}, verbosity="quiet", timeout=120)
    assert run.status == 0, str(run)
    assert [run.facts[f"{case}_failed"] for case in cases] == [0, copies // 5, 0], str(run)
    assert set(run.verdicts) == {("sparse-span", "fixed"), ("overlap", "fixed"), ("unmapped", "refused")}
