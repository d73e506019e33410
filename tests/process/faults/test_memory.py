"""Memory that runs out, and memory that must not grow."""

import re

import harness
import pytest

KIB = 1024
TEN_MILLION = 10_000_000

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize("failures", ["once", "onwards"])
def test_the_program_goes_on_whichever_allocation_fails(failures):
    # A set log, so that its making is among the steps; its records are of no interest.
    env = {"LD_PRELOAD": f"{harness.PRELOAD} libdw.so.1"}
    run = harness.guarded("faults_starved", failures, 13, log="/dev/null", env=env, timeout=600)
    assert run.status == 0 and run.stdout == f"requests={run.facts['requests']}\n", str(run)
    parts = re.split(r"^== \d+\n", run.stderr, flags=re.MULTILINE)[1:]
    assert len(parts) > 200 and "3 findings" in parts[-1], str(run)
    for part in parts:
        warnings = [line for line in part.splitlines() if line.startswith("memguard: warning")]
        assert warnings or "3 findings" in part, f"trouble went unmentioned:\n{part}"
        assert len(warnings) <= 1 and all(re.search("memory.*MEMGUARD_", line) for line in warnings), part


def test_source_lines_are_left_out_when_memory_is_short():
    run = harness.guarded("faults_starved", "large")
    assert (run.status, run.stdout, len(run.findings)) == (0, "requests=0\n", 3), str(run)
    assert "download_column" in run.stderr and "calls.cpp" not in run.stderr, str(run)


def endure(work, count, growth=512 * KIB):
    run = harness.guarded("faults_endurance", work, count, timeout=900)
    assert (run.status, run.facts["column"]) == (0, 0), str(run)
    assert run.facts["late_resident"] - run.facts["early_resident"] < growth, str(run)
    assert 0 < run.facts["late_table"] <= 1024 * KIB, str(run)
    assert len(run.files[harness.LOG_NAME]) < 64 * KIB and len(run.stderr) < 4 * KIB
    return run


@pytest.mark.slow
def test_ten_million_allocations_and_frees():
    run = endure("cycles", TEN_MILLION)
    assert run.summary["frees"] == TEN_MILLION - 61 and len(run.findings) == 1


@pytest.mark.slow
def test_ten_million_repeats_of_a_finding():
    run = endure("repeats", TEN_MILLION)
    assert run.summary["refused"] == run.records("repeats")[-1]["count"] == TEN_MILLION
    assert run.stderr.count("refused out-of-bounds") == 1


def test_threads_that_come_and_go():
    # The history of frees fills up meanwhile. A thread's state is over 1 KiB, so a leak of those would show.
    assert endure("threads", 5000, growth=2048 * KIB).summary["frees"] == 5000
