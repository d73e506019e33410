"""Many threads, small stacks, fibers, and threads that end inside a call."""

import collections
import os
import platform
import re
import shutil

import harness
import pytest

FINDINGS = [
    ("sparse-span", "fixed"),
    ("out-of-bounds", "refused"),
    ("overlap", "fixed"),
    ("bad-free", "refused"),
]
RESULTS = {"column": 0, "overrun": 1, "overlap": 0, "double_free": 1}

pytestmark = pytest.mark.simulator
only_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


def check_findings(run):
    assert (run.status, run.verdicts) == (0, FINDINGS), str(run)
    assert RESULTS.items() <= run.facts.items()
    assert "download_column" in run.stderr and "calls.cpp:" in run.stderr, str(run)


@pytest.mark.parametrize("kib", [16, 32, 64])
def test_findings_are_whole_on_a_small_stack(kib):
    least = os.sysconf("SC_THREAD_STACK_MIN") // 1024
    check_findings(harness.guarded("guest_threads", "small_stack", env={"STACK_KIB": max(kib, least)}))


@pytest.mark.parametrize("case", ["fiber_on_the_heap", "fiber_in_a_local_array"])
def test_findings_stay_within_a_fibers_stack(case):
    run = harness.guarded("guest_threads", case)
    check_findings(run)
    assert run.facts["stack_used"] < 16 * 1024


@only_x86
def test_findings_are_whole_on_a_fiber_that_was_made_by_hand():
    check_findings(harness.guarded("guest_threads", "fiber_by_hand"))


def test_findings_have_names_after_the_main_thread_has_ended():
    check_findings(harness.guarded("guest_threads", "after_the_main_thread"))


@only_x86
def test_a_profiler_finds_whole_stacks_while_cpu_accesses_are_completed():
    run = harness.guarded("guest_threads", "profiled_cpu_access")
    assert (run.status, run.facts) == (0, {"broken_percent": 0}), str(run)
    assert set(run.verdicts) == {("host-access", "fixed")}


def functions(stack):
    return " ".join(frame.get("function", "") for frame in stack)


def the_warning(run):
    (warning,) = [line for line in run.stderr.splitlines() if line.startswith("memguard: warning")]
    return warning


@pytest.mark.slow
def test_findings_keep_their_stacks_and_suppressions_when_the_store_is_full(tmp_path):
    (tmp_path / "known").write_text("out-of-bounds:known_overrun\n")
    options = {"suppress": "known", "stack_depth": 20, "table": "private"}
    run = harness.guarded(
        "guest_threads", "more_stacks_than_are_kept", folder=tmp_path, timeout=300, **options
    )
    assert run.status == 0 and "262144 distinct stacks" in the_warning(run), str(run)
    assert (run.summary["suppressed"], run.summary["refused"]) == (3000, 5)
    first, *_, last = detailed = [finding for finding in run.findings if "stack" in finding]
    assert all("new_overrun" in functions(finding["stack"]) for finding in detailed)
    assert run.findings[1]["site"] == first["site"] != last["site"]
    assert "small_buffer" in functions(first["ranges"][0]["made"])
    assert ["made" in part for part in last["ranges"] if part["state"] == "live"] == [False]


@pytest.mark.slow
def test_findings_past_the_last_site_are_credited_to_no_place():
    run = harness.guarded("guest_threads", "more_sites_than_are_kept", stack_depth=0, timeout=300)
    assert run.status == 0 and "10000 sites" in the_warning(run), str(run)
    counts = collections.Counter(finding["site"] for finding in run.findings)
    assert (len(counts), counts[1], counts[10_001]) == (10_001, 2, 50)
    rest = next(finding for finding in run.findings if finding["site"] == 10_001)
    assert (rest["stack"], rest["ranges"]) == ([], []) and "after the first 10000" in rest["message"][0]


@pytest.mark.parametrize("mode", ["fix", "off"])
@pytest.mark.parametrize(
    "case",
    [
        "cancel_inside_the_driver",
        "thread_exit_inside_the_driver",
        "exception_from_the_driver",
        "cancel_pending_during_a_finding",
        "calls_from_a_key_destructor",
    ],
)
def test_a_thread_unwinds_through_memguard_and_its_cleanup_is_guarded(case, mode):
    run = harness.guarded("guest_threads", case, mode=mode)
    assert (run.status, run.facts) == (0, {"cleanup": 0 if mode == "fix" else 1}), str(run)


def check_stress(run, operations):
    assert run.status == 0 and not re.search("memguard: warning|ThreadSanitizer", run.stderr), str(run)
    assert run.facts["operations"] >= operations
    assert run.facts["allocations"] > 20 * run.facts["addresses"], "addresses were hardly reused"
    assert sum(run.summary[key] for key in ("fixed", "refused", "reported")) == run.facts["faults"]


def under_thread_sanitizer(*args, **options):
    folder = harness.BUILD / "tsan"
    env = {"LD_PRELOAD": None, "TSAN_OPTIONS": "halt_on_error=1", "LD_LIBRARY_PATH": folder}
    # Older ThreadSanitizers cannot cope with the address randomisation of newer kernels.
    fixed_layout = [shutil.which("setarch"), platform.machine(), "-R"]
    if harness.bare(*fixed_layout, "true").status != 0:
        fixed_layout = []
    preload = f"LD_PRELOAD={harness.program(folder / 'libmemguard.so')}"
    command = [*fixed_layout, "/usr/bin/env", preload, harness.program("guest_stress_tsan"), *args]
    return harness.guarded(*command, env=env, timeout=900, **options)


@pytest.mark.slow
def test_a_million_correct_operations_on_16_threads_give_no_finding():
    run = harness.guarded("guest_stress", 1_000_000, timeout=300)
    check_stress(run, 1_000_000)
    assert (run.findings, run.summary["held"]) == ([], [])


@pytest.mark.slow
def test_the_same_is_clean_under_thread_sanitizer():
    run = under_thread_sanitizer(200_000)
    check_stress(run, 200_000)
    assert run.findings == []


def test_repairs_and_findings_are_clean_under_thread_sanitizer():
    run = under_thread_sanitizer(50_000, "faulty")
    check_stress(run, 50_000)
    assert set(run.verdicts) == set(FINDINGS[:3])


def test_the_level_deep_is_clean_under_thread_sanitizer():
    run = under_thread_sanitizer(20_000, level="deep", verbosity="quiet")
    assert (run.status, run.stderr, run.findings) == (0, "", []), str(run)
