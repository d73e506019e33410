"""memguard in a process that forks, execs, exits at odd moments, and closes or reuses descriptors."""

import glob

import harness
import pytest

FIXED = ("sparse-span", "fixed")


def tables_of(run):
    return [path for record in run.records("process") for path in glob.glob(f"/dev/shm/*.{record['pid']}.*")]


def test_the_bare_driver_rejects_the_column_that_these_tests_download():
    assert harness.bare("guest_process", "column").facts == {"column": 1}


def test_a_child_forked_before_the_first_call_is_guarded_by_itself():
    run = harness.guarded("guest_process", "fork_before_first_call")
    assert (run.status, run.facts, run.verdicts) == (0, {"child": 0, "parent": 0}, [FIXED] * 2), str(run)
    assert len({summary["pid"] for summary in run.records("summary")}) == 2
    assert tables_of(run) == []


@pytest.mark.simulator
def test_a_fork_amid_other_threads_calls_leaves_no_lock_held():
    run = harness.guarded("guest_process", "fork_while_busy", verbosity="quiet", log="none", timeout=120)
    assert (run.status, run.facts) == (0, {"failed_children": 0}), str(run)


def test_vfork_and_spawn_leave_the_parent_guarded():
    run = harness.guarded("guest_process", "vfork_and_spawn")
    assert (run.status, run.facts, run.verdicts) == (0, {"column": 0, "afterwards": 0}, [FIXED] * 4), str(run)
    assert len(run.records("process")) == len(run.records("summary")) == 3
    assert tables_of(run) == []


def test_exec_starts_a_new_run_under_the_same_pid():
    run = harness.guarded("guest_process", "exec", table="private")
    assert (run.status, run.facts, run.verdicts) == (0, {"before": 0, "column": 0}, [FIXED] * 2), str(run)
    before, after = run.findings
    assert before["pid"] == after["pid"] and before["run"] != after["run"]


@pytest.mark.simulator
def test_calls_before_and_after_main_are_guarded_and_counted():
    places = ["constructor", "destructor", "atexit", "thread_local_destructor"]
    places += ["library_constructor", "library_destructor"]
    assert harness.bare("guest_lifetime").facts == dict.fromkeys(places, 1)
    run = harness.guarded("guest_lifetime", exitcode=7)
    assert (run.status, run.facts, run.verdicts) == (7, dict.fromkeys(places, 0), [FIXED] * 6), str(run)
    assert run.log[-1]["type"] == "summary" and "6 findings" in run.stderr
    assert tables_of(run) == []


@pytest.mark.simulator
def test_the_preload_builds_and_destroys_no_static_object():
    """A call may come before the one and after the other."""
    symbols = harness.bare("/usr/bin/nm", "--demangle", "--print-size", harness.PRELOAD).stdout.splitlines()
    assert any("memguard::" in symbol for symbol in symbols)
    # Those of the C++ runtime, and Boost's page size, which it asks for again while that is 0.
    harmless = (".cc", "_unity_shared_cxx.cxx")
    others = [line for line in symbols if "_GLOBAL__sub_I" in line and not line.endswith(harmless)]
    # fmt 10 leaves one that only sets a guard byte.
    assert [line for line in others if int(line.split()[1], 16) > 24] == []


@pytest.mark.simulator
def test_exit_while_other_threads_copy_and_report(tmp_path):
    for attempt in range(25):
        # The end of the process may cut another thread's record short, so this is not read as a whole log.
        log = tmp_path / f"{attempt}.log"
        run = harness.guarded("guest_process", "exit_while_busy", log=log)
        assert run.status == 0 and "warning" not in run.stderr, str(run)
        run.log = harness.parse_log(log.read_bytes().rpartition(b"\n")[0] + b"\n")
        assert run.summary and set(run.verdicts) == {FIXED, ("out-of-bounds", "refused")}
        assert tables_of(run) == []


@pytest.mark.simulator
def test_exit_from_a_signal_handler_that_interrupts_a_finding():
    run = harness.guarded("guest_process", "exit_from_a_handler", timeout=20)
    assert run.status == 0, str(run)
    assert run.records("process") and tables_of(run) == []


@pytest.mark.simulator
def test_reused_descriptors_are_neither_written_nor_held():
    run = harness.guarded("guest_process", "reuse_descriptors")
    assert (run.status, run.facts) == (0, {"column": 0, "data_size": 0, "next_descriptor": 40}), str(run)
    assert run.verdicts == [FIXED] * 2 and "warning" not in run.stderr


@pytest.mark.simulator
@pytest.mark.parametrize(("case", "written"), [("reuse_stderr", False), ("redirect_stderr", True)])
def test_a_file_on_descriptor_2_gets_messages_only_if_it_is_meant_as_stderr(case, written, tmp_path):
    run = harness.guarded("guest_process", case, folder=tmp_path)
    assert (run.status, run.facts, run.verdicts) == (0, {"column": 0}, [FIXED]), str(run)
    text = (tmp_path / "data").read_text()
    assert "fixed sparse-span" in text if written else text == ""


@pytest.mark.simulator
def test_with_no_standard_descriptors_the_log_stays_clean():
    run = harness.guarded("guest_process", "close_everything")
    assert (run.status, run.verdicts) == (0, [FIXED]), str(run)


@pytest.mark.simulator
def test_out_of_descriptors_repairs_go_on_and_the_log_resumes():
    run = harness.guarded("guest_process", "run_out_of_descriptors")
    assert (run.status, run.facts, run.verdicts) == (0, {"without": 0, "with": 0}, [FIXED]), str(run)
    warnings = [line for line in run.stderr.splitlines() if "warning" in line]
    assert [("Too many open files" in line, "MEMGUARD_" in line) for line in warnings] == [(True, True)] * 2


@pytest.mark.simulator
@pytest.mark.parametrize(
    "options", [{}, {"log": "/no/such/folder/log"}, {"verbosity": "trace"}, {"suppress": "/no"}]
)
def test_errno_is_left_alone(options):
    run = harness.guarded("guest_process", "errno_is_kept", **options)
    assert run.status == 0, str(run)
