"""The launch behind an error is named, with the program's own line, in the run where it happens."""

import json
import re
from pathlib import Path

import harness
import pytest
import toolkit
from gpu_cases import (
    EAGER,
    build_cases,
    check_each,
    mark_at,
    marks_in,
    needs,
    reported_place,
    run_python_cases,
    text_of,
)

pytestmark = [pytest.mark.gpu, pytest.mark.faults, pytest.mark.slow]

KERNELS = Path(__file__).with_name("kernels.cu")
NATIVE = Path(__file__).with_name("fault_cases.cu")
PYTHON = Path(__file__).with_name("torch_faults.py")
PLANTED = Path(__file__).with_name("planted_fault.py")
BLOCKING = {"CUDA_LAUNCH_BLOCKING": 1}
# The error, the kernel, and a word of the message.
NATIVE_FAULTS = {
    "null_in_a_large_struct": (700, "apply_layer", "null"),
    "misaligned_inside_the_kernel": (716, "store_wide", "align"),
    "failed_assert": (710, "check_length", "length <= 64"),
    "freed_entry_of_a_table": (700, "read_entry", "freed"),
}
# A part of the kernel's name, and a word of the message.
PYTHON_FAULTS = {
    "bad_token": ("at::native", "assert"),
    "bad_index_in_compiled_code": ("triton", "assert"),
    "row_offset_wraps": ("stamp_rows", "32-bit"),
    "index_spoiled_before_the_backward_pass": ("scatter", "backward"),
    "bad_token_in_a_graph": ("at::native", "graph"),
    "wild_store_in_cupy": ("put_one", "put_one"),
}


def the_error(outcome):
    errors = [finding for finding in outcome.findings if finding["rule"] == "driver-error"]
    assert len(errors) == 1 and "fault" in errors[0], str(outcome)
    return errors[0]


def assert_named(source, finding, kernel, word):
    text, fault = text_of(finding), finding["fault"]
    assert kernel in finding.get("kernel", "") and fault["fitting"] == 1, text
    assert fault["launches"][0]["kernel"] == finding["kernel"] and word in text, text
    assert not re.search(r"\d{15}|\d [EP]iB", re.sub(r"0x\w+", "", text)), f"a distance has wrapped: {text}"
    place = reported_place(finding)
    assert mark_at(source, place) == "guilty", place


@pytest.fixture
def program(once, tmp_path_factory):
    return build_cases(NATIVE, once, tmp_path_factory)


def test_the_twins_raise_nothing(program):
    run = harness.guarded(program, *(f"{name}.twin" for name in NATIVE_FAULTS), env=EAGER)
    assert (run.status, run.stdout.count("error=0"), run.findings) == (0, len(NATIVE_FAULTS), []), str(run)


@pytest.mark.fatal
@pytest.mark.parametrize("env", [{}, BLOCKING], ids=["queued", "blocking"])
@pytest.mark.parametrize("name", NATIVE_FAULTS)
def test_a_kernel_is_named_among_others(program, name, env, tmp_path):
    error, kernel, word = NATIVE_FAULTS[name]
    run = harness.guarded(program, name, env={**EAGER, **env}, folder=tmp_path)
    assert run.verdicts == [("driver-error", "reported")], str(run)
    assert run.facts["error"] == run.findings[0]["result"] == error, str(run)
    assert_named(NATIVE, run.findings[0], kernel, word)
    if name == "failed_assert":
        assert run.stderr.count("Assertion `length <= 64` failed") >= 1, "the driver's own text is lost"
    if name == "freed_entry_of_a_table":
        report = harness.bare(harness.COMMAND, "report", tmp_path / harness.LOG_NAME).stdout
        for label, mark in (("allocated", "made"), ("freed", "freed")):
            place = re.search(rf"{label} at .*{NATIVE.name}:(\d+)", report)
            assert place and mark_at(NATIVE, {"file": NATIVE, "line": int(place[1])}) == mark, report


@pytest.mark.fatal
@needs("torch")
@needs("triton")
@needs("cupy")
@pytest.mark.parametrize(
    ("names", "env"),
    [
        pytest.param(list(PYTHON_FAULTS), {}, id="queued"),
        pytest.param(["bad_token", "row_offset_wraps"], BLOCKING, id="blocking"),
    ],
)
def test_a_fault_in_python_stands_at_the_users_line(names, env):
    outcomes = run_python_cases("guarded", PYTHON, names, env)

    def check(name):
        (outcome,) = outcomes[name]
        assert outcome.error and outcome.verdicts == [("driver-error", "reported")], str(outcome)
        assert_named(PYTHON, the_error(outcome), *PYTHON_FAULTS[name])

    check_each(names, check)


@pytest.mark.fatal
@needs("torch")
def test_a_fault_that_is_planted_in_a_model_is_found(record_property):
    seeds = [str(seed) for seed in range(50)]
    outcomes, named = run_python_cases("guarded", PLANTED, seeds), []

    def check(seed):
        finding = the_error(*outcomes[seed])
        fitting = finding["fault"]["launches"][: finding["fault"]["fitting"]]
        guilty = ["planted" in marks_in(PLANTED, launch["python"]) for launch in fitting]
        assert any(guilty), text_of(finding)
        if "kernel" in finding:
            assert guilty == [True], text_of(finding)
            named.append(seed)

    check_each(seeds, check)
    record_property("figure", f"the planted fault is named alone in {len(named)} of {len(seeds)} runs")
    assert len(named) >= 45, [outcomes[seed] for seed in seeds if seed not in named]


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def kernels(request, tmp_path_factory):
    return toolkit.nvcc(
        KERNELS, tmp_path_factory.mktemp("kernels") / "kernels", "-g", request.param, "-lcuda"
    )


@pytest.mark.fatal
def test_an_overrun_is_traced_to_the_line_of_its_launch(kernels, tmp_path):
    run = harness.guarded(kernels, "overrun", folder=tmp_path)
    (finding,) = run.findings
    assert finding["kernel"].startswith("guilty(") and finding["fault"]["access"] == "write", str(run)
    assert "4 KiB past the end of the mapping of 64 MiB" in run.stderr, str(run)
    report = harness.bare(harness.COMMAND, "report", tmp_path / harness.LOG_NAME).stdout
    (number,) = [n for n, line in enumerate(KERNELS.read_text().splitlines(), 1) if "guilty<<<" in line]
    assert f" {number} | guilty<<<" in report.partition("launched at")[2], report


@pytest.mark.fatal
@pytest.mark.parametrize(
    ("name", "error", "words"), [("assert", 710, "failed an assert"), ("shared", 700, "shared or local")]
)
def test_other_faults_get_their_own_explanation(kernels, name, error, words):
    run = harness.guarded(kernels, name)
    (finding,) = run.findings
    assert run.facts["error"] == finding["result"] == error and words in run.stderr, str(run)
    assert finding["ranges"] == [] and "guilty" in json.dumps(finding["fault"]["launches"]), str(run)
