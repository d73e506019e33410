"""A driver error at each call that memguard makes for a repair: the bytes arrive, or the program is told."""

import difflib
import functools

import harness
import pytest
from case_checks import results

OUT_OF_MEMORY = 2


def traced(launch, program, case, trace):
    run = launch(program, case, env={"CUDASIM_TRACE": trace})
    return run, [line.split()[0] for line in trace.read_text().splitlines()]


def own_calls(plain, repaired):
    """(symbol, its number among that symbol's calls) for the calls that only the repaired run makes.

    Of a long series of one symbol, the first few and the last stand for all.
    """
    numbers = {}
    for change, _, _, start, end in difflib.SequenceMatcher(None, plain, repaired, False).get_opcodes():
        for i in range(start, end) if change != "equal" else ():
            numbers.setdefault(repaired[i], []).append(repaired[: i + 1].count(repaired[i]))
    return [(symbol, n) for symbol, all_ in numbers.items() for n in sorted({*all_[:4], *all_[-1:]})]


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("program", "case"),
    [
        ("sparse_cases", "holes_in_source"),
        ("sparse_cases", "queued_download"),
        ("sparse_cases", "fill_words"),
        ("registration_cases", "slices_across_three"),
        ("overlap_cases", "different_pitches"),
        ("overlap_cases", "queued"),
        ("overlap_cases", "captured"),
        ("peer_cases", "mapped_rows"),
    ],
)
def test_an_error_at_each_step(program, case, tmp_path):
    bare, bare_calls = traced(harness.bare, program, case, tmp_path / "bare")
    whole, guarded_calls = traced(harness.guarded, program, case, tmp_path / "guarded")
    assert (whole.facts["result"], whole.facts["bytes"]) == (0, "right"), str(whole)
    if case.startswith("captured"):  # the bare run stops at the first wrong launch
        bare_calls = traced(harness.bare, program, f"{case}.twin", tmp_path / "twin")[1]
    steps = own_calls(bare_calls, guarded_calls)
    assert steps
    wrong = []
    for symbol, number in steps:
        run = harness.guarded(program, case, env={"CUDASIM_FAIL": f"{symbol}:{number}:{OUT_OF_MEMORY}"})
        actions = {action for _, action in run.verdicts}
        repaired = results(run) == results(whole) and "fixed" in actions
        told = run.facts.get("result", 0) != 0 and "refused" in actions
        left_alone = results(run) == results(bare) and "reported" in actions
        if run.status != 0 or not (repaired or told or left_alone):
            wrong.append(f"{symbol} #{number}: {run.status} {run.verdicts} {run.stdout[-200:]!r}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("program", "case", "level"),
    [
        ("order_cases", "read_after_write", "standard"),
        ("order_cases", "destroyed_stream", "standard"),
        ("kernel_access_cases", "counter_not_zeroed.twin", "deep"),
        ("kernel_access_cases", "in_a_graph.twin", "deep"),
        ("watch_cases", "store_under_an_upload", "deep"),
    ],
)
def test_an_error_in_a_wait_or_a_fill_fails_no_call(program, case, level, tmp_path):
    guarded = functools.partial(harness.guarded, level=level)
    bare_calls = traced(harness.bare, program, case, tmp_path / "bare")[1]
    whole, guarded_calls = traced(guarded, program, case, tmp_path / "guarded")
    # Only calls that the program never makes itself are surely memguard's.
    steps = [step for step in own_calls(bare_calls, guarded_calls) if step[0] not in bare_calls]
    assert len(steps) > 3
    for symbol, number in steps:
        run = guarded(program, case, env={"CUDASIM_FAIL": f"{symbol}:{number}:{OUT_OF_MEMORY}"})
        assert (run.status, run.facts.get("result", 0)) == (0, 0), f"{symbol} #{number}: {run}"
        assert {rule for rule, _ in run.verdicts} <= {rule for rule, _ in whole.verdicts}, f"{symbol}: {run}"
