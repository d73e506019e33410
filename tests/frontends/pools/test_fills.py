"""Frameworks' blocks at the level `deep`: kernels are held to them, and their fill destroys nothing."""

from pathlib import Path

import harness
import pytest
from test_pools import build_cupy, guarded, line, stand_in, with_twin


def deep(run, case, *arguments, **options):
    kernels = {"KERNELS": harness.program(harness.PROGRAMS / "access_kernels.ptx")}
    return run(case, stand_in("c10_cuda"), *arguments, level="deep", env=kernels, **options)


def lines(stack):
    return [frame["line"] for frame in stack if Path(frame["file"]).name == "pool_cases.py"]


def test_a_kernel_that_leaves_its_tensor_by_a_word_is_told():
    run = deep(with_twin, "short_tensor")
    assert run.verdicts == [("kernel-overrun", "reported")], str(run)
    (finding,) = run.findings
    assert line("launch") in lines(finding["python"])
    assert (finding["ranges"][0]["size"], lines(finding["ranges"][0]["made_python"])[0]) == (
        400,
        line("short"),
    )


def test_one_unwritten_word_of_a_tensor_is_told():
    run = deep(with_twin, "unwritten_tensor")
    assert (run.verdicts, run.facts) == ([("uninitialised-read", "reported")], {"last": 0x7FFD7FFB + 1}), str(
        run
    )
    (finding,) = run.findings
    assert line("launch") in lines(finding["python"]) and "offset 396" in run.stderr
    assert lines(finding["ranges"][0]["made_python"])[0] == line("empty")


@pytest.mark.parametrize("user", ["nobody", "own", "other"])
@pytest.mark.parametrize("earlier", ["own", "other"])
def test_the_fill_spares_older_work_and_lands_before_newer(earlier, user):
    run = deep(guarded, "reused_tensor", earlier, user)
    assert (run.facts["downloaded"], run.facts["written"]) == (400, 0 if user == "nobody" else 200), str(run)
    if earlier == "own":
        assert run.facts["filled"] == (100 if user == "nobody" else 50), str(run)
    assert bool(run.findings) == (user not in ("nobody", earlier)), str(run)


def test_a_block_that_a_graphs_pool_hands_out_again_keeps_its_bytes():
    assert deep(guarded, "restored_tensor").facts == {"kept": 400}


@pytest.mark.simulator
def test_the_whole_words_of_an_array_are_filled_and_no_others(tmp_path):
    build_cupy(tmp_path)
    run = guarded("unwritten_array", level="deep", env={"PYTHONPATH": tmp_path})
    assert run.facts == {"first": 512, "words": 100, "others": 2048 - 400}, str(run)
