"""MEMGUARD_SUPPRESS, with files as people save them."""

import re
from pathlib import Path

import harness
import pytest
from case_checks import mentions

pytestmark = pytest.mark.simulator


@pytest.fixture
def suppressing(tmp_path):
    def run(content, *cases, **options):
        (tmp_path / "known faults.txt").write_bytes(content)
        return harness.guarded(
            "policy_cases", *cases, suppress="known faults.txt", folder=tmp_path, **options
        )

    return run


@pytest.mark.parametrize(
    "content",
    [
        b"sparse-span:download_sparse_rows\n",
        b"sparse-span:download_sparse_rows",
        b"sparse-span:case_repair\n",
        b"sparse-span:policy_cases\n",
        b"sparse-span:download_*_rows\n",
        b"all:case_repair\n",
        b"\xef\xbb\xbfsparse-span:case_repair\n",
        b"\xef\xbb\xbf# known\r\n\r\nsparse-span:case_repair\r\n",
        b"  \t# indented comment\n \n\t Sparse-SPAN  :  case_repair \t\n",
    ],
)
def test_a_matching_line_silences_its_finding_and_no_other(suppressing, content):
    run = suppressing(content, "repair", "refusal")
    assert run.verdicts == [("out-of-bounds", "refused")], str(run)
    assert "sparse-span" not in run.stderr and not run.records("warning")
    assert (run.summary["suppressed"], run.summary["fixed"]) == (1, 0)


@pytest.mark.parametrize(
    "content", [b"", b"overlap:case_repair\n", b"sparse-span:nowhere\n", b"# sparse-span:case_repair\n"]
)
def test_other_lines_silence_nothing(suppressing, content):
    run = suppressing(content, "repair")
    assert run.verdicts == [("sparse-span", "fixed")] and not run.records("warning")


def test_only_the_matching_site_is_silenced(suppressing):
    run = suppressing(b"sparse-span:case_same_repair_elsewhere\n", "same_repair_elsewhere", "repair")
    assert (run.summary["suppressed"], len(run.findings)) == (1, 1)
    assert any("case_repair" in frame.get("function", "") for frame in run.findings[0]["stack"])


@pytest.mark.parametrize("options", [{"exitcode": 42}, {"rules": "all=abort"}], ids=str)
def test_a_suppressed_finding_does_not_fail_the_run(suppressing, options):
    assert suppressing(b"out-of-bounds:case_refusal\n", "refusal", **options).status == 0


@pytest.mark.parametrize("bad", [b"no colon", b"sparse-spam:x", b"overlap:", b":x", b"\x1b[2J\xff\x01"])
def test_a_bad_line_is_named_by_number_and_the_others_apply(suppressing, bad):
    content = (
        b"sparse-span:case_repair\r\n" + b"# filler\r\n" * 15 + bad + b"\r\nout-of-bounds:case_refusal\r\n"
    )
    run = suppressing(content, "repair", "refusal")
    (warning,) = run.records("warning")
    assert "known faults.txt" in warning["message"] and mentions(warning["message"], 17)
    assert (
        re.search(r"known faults\.txt.*\b17\b|\b17\b.*known faults\.txt", run.stderr)
        and "\x1b" not in run.stderr
    )
    assert (run.findings, run.summary["suppressed"]) == ([], 2)


def test_an_inlined_function_is_shown_and_can_be_named(tmp_path):
    shown = harness.guarded("grid", "column")
    assert re.search(r"called at +Grid::download_column +grid\.cpp:\d+", shown.stderr), str(shown)
    (tmp_path / "known").write_text("sparse-span:download_column")
    run = harness.guarded("grid", "column", suppress="known", folder=tmp_path)
    assert (run.findings, run.summary["suppressed"]) == ([], 1), str(run)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be"])
def test_a_file_written_for_the_first_release_silences_the_same_findings(encoding, tmp_path):
    text = Path(__file__).with_name("release-0.1.0.supp").read_text() + "# \U0001f600\n"
    (tmp_path / "known").write_bytes(("\ufeff" + text).encode(encoding))
    scenes = ["column", "overrun", "stale", "padded", "hole"]
    run = harness.guarded("grid", *scenes, suppress="known", folder=tmp_path)
    assert (run.verdicts, run.summary["suppressed"]) == ([("unmapped", "refused")], 70), str(run)
    assert not run.records("warning")


def test_a_missing_file_is_named():
    run = harness.guarded("policy_cases", "repair", suppress="missing.txt")
    assert "missing.txt" in run.stderr and run.verdicts == [("sparse-span", "fixed")]
