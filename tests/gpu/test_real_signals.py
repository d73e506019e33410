"""Kernels that wait for the CPU or for each other are neither blamed nor starved."""

from pathlib import Path

import harness
import pytest
from case_runner import run_cases
from gpu_cases import EAGER, MANY_QUEUES, build_cases, check_each, mark_at, reported_place

pytestmark = [pytest.mark.gpu, pytest.mark.races, pytest.mark.slow]

SOURCE = Path(__file__).with_name("signal_cases.cu")
RIGHT = {"gave_up": 0, "bytes": "right"}
CORRECT = [
    "mailbox",
    "mailbox_behind_a_full_queue",
    "kernels_meet",
    "flag_with_the_producer_first",
    "flag_with_the_consumer_first",
    "progress_is_polled",
    "upload_behind_a_doorbell",
    "flag_through_a_variable",
    "flag_in_managed_memory",
    "double_buffer_in_a_struct",
    "upload_to_a_variable.twin",
]


@pytest.fixture
def program(once, tmp_path_factory):
    return build_cases(SOURCE, once, tmp_path_factory)


@pytest.mark.parametrize("mode", [None, "fix", "strict"])
def test_correct_programs_are_left_alone(program, mode):
    launch, options = (harness.guarded, {"mode": mode}) if mode else (harness.bare, {})
    runs = run_cases(launch, program, CORRECT, env=EAGER | MANY_QUEUES, **options)

    def check(name):
        assert (runs[name].status, runs[name].facts, runs[name].findings) == (0, RIGHT, []), str(runs[name])

    check_each(CORRECT, check)


def test_a_race_on_a_variable_is_repaired(program):
    assert harness.bare(program, "upload_to_a_variable", env=EAGER).facts["bytes"] == "wrong"
    run = harness.guarded(program, "upload_to_a_variable", env=EAGER)
    assert (run.facts, run.verdicts) == (RIGHT, [("stream-race", "fixed")]), str(run)
    assert mark_at(SOURCE, reported_place(run.findings[0])) == "later"


def test_memguard_adds_nothing_to_the_drivers_error_log(program, tmp_path):
    def errors(launch):
        path = tmp_path / launch.__name__
        cases = [
            "mailbox",
            "double_buffer_in_a_struct",
            "upload_to_a_variable.twin",
            "launch_of_too_many_threads",
        ]
        run = launch(program, *cases, env={**EAGER, "CUDA_LOG_FILE": path})
        assert run.status == 0, str(run)
        return path.read_text().splitlines() if path.exists() else []

    own = errors(harness.bare)
    if not own:
        pytest.skip("this driver does not write CUDA_LOG_FILE")
    guarded = errors(harness.guarded)
    assert len(guarded) == len(own), "\n".join(guarded)
