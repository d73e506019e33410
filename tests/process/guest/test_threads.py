"""Many threads, small stacks, fibers, and threads that end inside a call."""

import os
import platform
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
    assert run.status == 0 and "warning" not in run.stderr.lower(), str(run)
    assert run.facts["operations"] >= operations
    assert run.facts["allocations"] > 20 * run.facts["addresses"], "addresses were hardly reused"
    assert sum(run.summary[key] for key in ("fixed", "refused", "reported")) == run.facts["faults"]


def under_thread_sanitizer(*args):
    folder = harness.BUILD / "tsan"
    env = {"LD_PRELOAD": None, "TSAN_OPTIONS": "halt_on_error=1", "LD_LIBRARY_PATH": folder}
    # Older ThreadSanitizers cannot cope with the address randomisation of newer kernels.
    fixed_layout = [shutil.which("setarch"), platform.machine(), "-R"]
    if harness.bare(*fixed_layout, "true").status != 0:
        fixed_layout = []
    preload = f"LD_PRELOAD={harness.program(folder / 'libmemguard.so')}"
    command = [*fixed_layout, "/usr/bin/env", preload, harness.program("guest_stress_tsan"), *args]
    return harness.guarded(*command, env=env, timeout=900)


@pytest.mark.slow
def test_a_million_correct_operations_on_16_threads_give_no_finding():
    run = harness.guarded("guest_stress", 1_000_000, timeout=300)
    check_stress(run, 1_000_000)
    assert (run.findings, run.summary["held"]) == ([], [])


@pytest.mark.slow
def test_the_same_is_clean_under_thread_sanitizer():
    run = under_thread_sanitizer(1_000_000)
    check_stress(run, 1_000_000)
    assert run.findings == []


def test_repairs_and_findings_are_clean_under_thread_sanitizer():
    run = under_thread_sanitizer(50_000, "faulty")
    check_stress(run, 50_000)
    assert set(run.verdicts) == set(FINDINGS[:3])
