"""The level `deep` finds faults inside frameworks' kernels, and agrees with the table of known kernels."""

import re
import sys
from pathlib import Path

import harness
import pytest
from case_runner import run_cases
from gpu_cases import (
    build_cases,
    check_each,
    launch,
    mark_at,
    needs,
    reported_place,
    run_python_cases,
    text_of,
)

pytestmark = [pytest.mark.gpu, pytest.mark.frameworks, pytest.mark.slow, needs("torch"), needs("triton")]

SOURCE = Path(__file__).with_name("torch_accesses.py")
OVERRUN, UNWRITTEN = "kernel-overrun", "uninitialised-read"
# The rule, the mark of the kernel's own line if it has one, and what the message says.
FAULTS = {
    "missing_mask": (OVERRUN, "unmasked", "up to 96 B past its end"),
    "missing_mask_on_a_side_stream": (OVERRUN, "unmasked", "parameter 0"),
    "missing_mask_in_a_graph": (OVERRUN, "unmasked", "of a graph"),
    "slot_of_minus_one": (OVERRUN, "counted", "4 B before its start"),
    "counts_not_zeroed": (UNWRITTEN, "counted", "offset 20"),
    "freed_tensor_in_a_table": ("use-after-free", "followed", "freed"),
    "empty_is_summed": (UNWRITTEN, None, "offset 3600"),
    "cupy_reads_one_more": (OVERRUN, None, "4 B past its end"),
    "numba_writes_one_more": (OVERRUN, "put", "4 B past its end"),
}
CORRECT = [
    "matmul",
    "attention",
    "empty_is_only_copied",
    "atomic_on_the_last_half",
    "graph_trees_keep_their_bytes",
]


@needs("cupy")
@needs("numba")
def test_a_fault_is_told_its_line_in_the_kernel_and_that_of_its_launch():
    outcomes = run_python_cases("deep", SOURCE, [*FAULTS, *(f"{name}.twin" for name in FAULTS)])

    def check(name):
        rule, mark, words = FAULTS[name]
        (twin,), (outcome,) = outcomes[f"{name}.twin"], outcomes[name]
        assert twin.right and not twin.findings, twin
        assert outcome.right and outcome.verdicts == [(rule, "reported")], outcome
        (finding,) = outcome.findings
        assert words in text_of(finding) and mark in (None, mark_at(SOURCE, finding.get("source", {}))), (
            outcome
        )
        assert "graph" in name or mark_at(SOURCE, reported_place(finding)) == "launch", finding["python"]

    check_each(FAULTS, check)


def test_rarer_accesses_and_launches_are_checked(once, tmp_path_factory):
    uses = {
        "asynchronous_load": "read",
        "bulk_load": "read",
        "bulk_store": "wrote",
        "bulk_reduction": "wrote",
        "beside_a_conditional_node": "wrote",
        "overlapping_launches": "wrote",
    }
    program = build_cases(SOURCE.with_name("access_cases.cu"), once, tmp_path_factory)
    twins = run_cases(harness.guarded, program, [f"{name}.twin" for name in uses], level="deep")

    def check(name):
        run, twin = harness.guarded(program, name, level="deep"), twins[f"{name}.twin"]
        assert (twin.status, twin.facts, twin.findings) == (0, {"bytes": "right"}, []), str(twin)
        assert (run.facts, run.verdicts) == ({"bytes": "right"}, [(OVERRUN, "reported")]), str(run)
        assert re.search(f"{uses[name]} outside .* up to 16 B past its end", run.stderr), str(run)

    check_each(uses, check)


def test_correct_kernels_are_unchanged_and_unblamed():
    outcomes = run_python_cases("deep", SOURCE, CORRECT)
    assert [outcome for (outcome,) in outcomes.values() if not outcome.right or outcome.findings] == []


@pytest.mark.parametrize(
    "program",
    [
        ["torch_workloads.py", "training", "generation"],
        ["operator_samples.py", 0, 12],
        pytest.param(["array_workloads.py", "with_cupy"], marks=needs("cupy")),
    ],
    ids=lambda program: program[0],
)
def test_known_kernels_keep_to_their_rows(program):
    """In a trace at `deep`, a known kernel is held to the bytes and roles that `standard` assumes."""
    script = SOURCE.with_name(program[0])
    run = launch("deep", sys.executable, script, *program[1:], env={"MEMGUARD_VERBOSITY": "trace"})
    told = set(re.findall(r"^memguard: trace known kernel (.*)$", run.stderr, re.MULTILINE))
    assert run.status == 0 and told, run.stderr[-2000:]
    assert [line for line in told if not line.endswith(": keeps to its row")] == []
