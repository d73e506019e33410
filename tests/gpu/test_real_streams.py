"""Races in PyTorch and mistakes with its graphs are found, and the correct programs beside them are not."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_cases
import pytest
from gpu_cases import check_each, mark_at, marks_in, needs, reported_place, text_of

pytestmark = [pytest.mark.gpu, pytest.mark.races, pytest.mark.slow, needs("torch"), needs("triton")]

STREAMS = Path(__file__).with_name("torch_races.py")
RANKS = Path(__file__).with_name("torch_ranks.py")
RACES = {
    "weights_used_too_early": ("stream-race", "wait_stream"),
    "activations_read_too_early": ("stream-race", "wait_stream"),
    "freed_under_a_side_stream": ("ended-in-use", "record_stream"),
    "cast_before_a_foreach_step": ("stream-race", "wait_stream"),
    "upload_into_the_middle": ("stream-race", "wait_stream"),
}
MISTAKES = {
    "batch_replaced": ("stale-argument", "replay", "copy_"),
    "batch_replaced_and_its_bytes_taken": ("stale-argument", "replay", "copy_"),
    "work_misses_the_capture": ("not-captured", "missed", "capture"),
}
CORRECT = [
    "page_uploaded_beside_a_gather",
    "upload_beside_a_dense_kernel",
    "experts_write_their_own_rows",
    "two_readers_of_what_a_table_named",
    "inside_cusolver_and_cudnn",
    "scalars_after_empty_cache",
    "captured_optimiser",
    "graph_with_dropout",
    "graphs_share_a_pool",
    "graph_trees",
]
RACES_OF_RANKS = ["sum_read_too_early", "sum_read_too_early_after_a_capture"]
CORRECT_RANKS = ["ddp_with_batchnorm", "fsdp", "ghost_row"]


def run_python_cases(way, script, names):
    return gpu_cases.run_python_cases(way, script, names, gpu_cases.MANY_QUEUES)


def twins(names):
    return [f"{name}.twin" for name in names]


def side_by_side(script, **names_by_way):
    """way -> name -> outcomes. Each way is one run."""
    with ThreadPoolExecutor(len(names_by_way)) as pool:
        runs = pool.map(lambda way: run_python_cases(way, script, names_by_way[way]), names_by_way)
        return dict(zip(names_by_way, runs, strict=True))


def assert_silent(outcomes):
    assert [outcome for outcome in outcomes if not outcome.right or outcome.findings] == []


def assert_wrong(outcomes):
    assert [outcome for outcome in outcomes if outcome.right is not False] == []


def assert_repaired(source, outcome, rule):
    assert outcome.right and outcome.verdicts == [(rule, "fixed")], outcome
    (finding,) = outcome.findings
    assert mark_at(source, reported_place(finding)) == "later", finding["python"]
    assert "earlier" in marks_in(source, finding["race"]["earlier"]["python"]), finding["race"]


def test_races_are_repaired_and_told_their_lines():
    runs = side_by_side(STREAMS, bare=RACES, guarded=[*twins(RACES), *RACES], strict=twins(RACES))

    def check(name):
        rule, advice = RACES[name]
        assert_wrong(runs["bare"][name])
        for way in ("guarded", "strict"):
            assert_silent(runs[way][f"{name}.twin"])
        (outcome,) = runs["guarded"][name]
        assert_repaired(STREAMS, outcome, rule)
        assert advice in text_of(outcome.findings[0]), outcome

    check_each(RACES, check)


def test_races_are_repaired_at_deep_too():
    names = ["weights_used_too_early", "activations_read_too_early", "freed_under_a_side_stream"]
    outcomes = run_python_cases("deep", STREAMS, [*twins(names), *names])

    def check(name):
        assert_silent(outcomes[f"{name}.twin"])
        (outcome,) = outcomes[name]
        assert_repaired(STREAMS, outcome, RACES[name][0])

    check_each(names, check)


def test_ddps_mixed_precision_gives_the_losses_of_a_run_in_step():
    name = "ddp_mixed_precision"
    runs = side_by_side(STREAMS, bare=[name], guarded=[name])
    assert_wrong(runs["bare"][name])
    (outcome,) = runs["guarded"][name]
    assert outcome.right and ("stream-race", "fixed") in outcome.verdicts, outcome
    assert {action for _, action in outcome.verdicts} == {"fixed"}, outcome


def test_mistakes_with_graphs_are_told_their_lines():
    runs = side_by_side(STREAMS, bare=MISTAKES, guarded=[*twins(MISTAKES), *MISTAKES])

    def check(name):
        rule, mark, advice = MISTAKES[name]
        assert_wrong(runs["bare"][name])
        assert_silent(runs["guarded"][f"{name}.twin"])
        (outcome,) = runs["guarded"][name]
        assert outcome.verdicts == [(rule, "reported")] and advice in text_of(outcome.findings[0]), outcome
        assert mark_at(STREAMS, reported_place(outcome.findings[0])) == mark, outcome.findings[0]["python"]

    check_each(MISTAKES, check)


@pytest.mark.parametrize("way", ["guarded", "strict", "deep"])
def test_correct_programs_are_left_alone(way):
    outcomes = run_python_cases(way, STREAMS, CORRECT)
    check_each(CORRECT, lambda name: assert_silent(outcomes[name]))


@needs("torchvision")
@pytest.mark.parametrize("way", ["guarded", "strict", "deep"])
def test_two_correct_ranks_are_left_alone(way):
    names = [*CORRECT_RANKS, *twins(RACES_OF_RANKS)]
    outcomes = run_python_cases(way, RANKS, names)
    assert {len(ranks) for ranks in outcomes.values()} == {2}, outcomes
    check_each(names, lambda name: assert_silent(outcomes[name]))


def test_a_missing_wait_for_a_collective_is_repaired_on_both_ranks():
    runs = side_by_side(RANKS, bare=RACES_OF_RANKS, guarded=RACES_OF_RANKS)

    def check(name):
        assert len(runs["bare"][name]) == len(runs["guarded"][name]) == 2, runs
        assert_wrong(runs["bare"][name])
        for outcome in runs["guarded"][name]:
            assert_repaired(RANKS, outcome, "stream-race")
            assert outcome.findings[0]["race"]["earlier"]["call"] == "ncclAllReduce", outcome

    check_each(RACES_OF_RANKS, check)
