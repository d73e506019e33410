"""MEMGUARD_LOG, MEMGUARD_VERBOSITY, MEMGUARD_STACK_DEPTH, and the folding of repeats."""

import re
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import harness
import pytest

pytestmark = pytest.mark.simulator
guarded = partial(harness.guarded, "policy_cases")

HOST = socket.gethostname()
HOSTILE = 'a "b" \\ <i>%s{}\x1b[31m\n\t\u00e9\udcff'


def said(run):
    return [line for line in run.stderr.splitlines() if not line.startswith("== case")]


def test_records_have_the_documented_frame():
    run = guarded("repair", "refusal")
    assert [record["type"] for record in run.log] == ["process", "finding", "finding", "summary"]
    assert all(line.startswith(b'{"v":1,"type":"') for line in run.files[harness.LOG_NAME].splitlines())
    assert len({(record["run"], record["pid"], record["host"]) for record in run.log}) == 1
    process, repair, refusal, summary = run.log
    assert re.fullmatch("[0-9a-f]{16}", process["run"]) and "rank" not in process
    assert (process["mode"], process["program"]) == ("fix", str(harness.program("policy_cases")))
    assert repair["site"] != refusal["site"]
    assert [record["time"] for record in run.log] == sorted(record["time"] for record in run.log)
    assert (summary["fixed"], summary["refused"], summary["reported"], summary["fills"]) == (1, 1, 0, 1)
    assert [(group["kind"], group["bytes"]) for group in summary["held"]] == [("plain", 1000)]
    for frame in repair["stack"]:
        assert frame["module"] and re.fullmatch("[0-9a-f]*", frame["build_id"]) and int(frame["offset"], 16)
    assert repair["stack"][0]["module"] == process["program"]


def test_a_finding_is_in_the_log_before_its_call_returns():
    run = guarded("repair", "refusal", "get_killed")
    assert run.status == -signal.SIGKILL
    assert [record["type"] for record in run.log] == ["process", "finding", "finding"]


def test_the_default_log_is_made_at_the_first_finding():
    assert guarded("correct", log=None).files == {}
    run = guarded("repair", log=None)
    assert list(run.files) == [f"memguard.{HOST}.{run.summary['pid']}.jsonl"]
    assert [record["type"] for record in run.log] == ["process", "finding", "summary"]


def test_a_named_log_is_made_without_a_finding():
    run = guarded("correct")
    assert [record["type"] for record in run.log] == ["process", "summary"]
    assert (run.summary["copies"], run.summary["allocations"], run.summary["frees"]) == (3, 1, 1)


@pytest.mark.parametrize("value", ["none", " NONE "])
def test_none_makes_no_file(value, tmp_path):
    run = guarded("repair", log=value, folder=tmp_path)
    assert list(tmp_path.iterdir()) == []
    assert "sparse-span" in run.stderr and run.facts["bytes"] == "right"


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "RANK"])
def test_placeholders_and_rank(variable):
    run = guarded("repair", log="Run %r on %h.%p.jsonl", env={variable: 13})
    assert list(run.files) == [f"Run 13 on {HOST}.{run.summary['pid']}.jsonl"]
    assert {record["rank"] for record in run.log} == {13}


def test_processes_share_a_file(tmp_path):
    def append(_):
        return guarded("repair", "repeated_refusal", log=tmp_path / "shared", env={"REPEATS": 90})

    with ThreadPoolExecutor(4) as pool:
        assert [run.status for run in pool.map(append, range(4))] == [0] * 4
    records = harness.parse_log((tmp_path / "shared").read_bytes())
    runs = [record["run"] for record in records if record["type"] == "finding"]
    assert [runs.count(run) for run in set(runs)] == [91] * 4


def test_a_relative_log_stays_where_the_program_started(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    run = guarded("repair", "change_folder", "refusal", folder=tmp_path)
    assert list(run.files) == [harness.LOG_NAME] and len(run.findings) == 2


@pytest.mark.parametrize("path", ["/dev/full", "/dev/null/log", "."])
def test_a_log_that_cannot_be_written_is_named_once_and_stops_nothing(path):
    run = guarded("repair", "same_repair_elsewhere", log=path)
    assert (run.status, run.facts["bytes"]) == (0, "right")
    reasons = "No space left|Not a directory|Is a directory"
    assert len([line for line in said(run) if path in line and re.search(reasons, line)]) == 1, run.stderr


def test_hostile_paths_stay_text(tmp_path):
    program = tmp_path / HOSTILE
    shutil.copy(harness.program("policy_cases"), program)
    run = harness.guarded(program, "repair", log=f"{HOSTILE}.jsonl".replace("%", "%%"))
    assert list(run.files) == [f"{HOSTILE}.jsonl"]
    for logged in (run.log[0]["program"], run.findings[0]["stack"][0]["module"]):
        assert logged.startswith(str(program)[:-1])
    assert "\x1b" not in run.stderr


def test_each_verbosity_says_more():
    levels = ["quiet", "findings", "summary", "trace"]
    quiet, findings, summary, trace = (said(guarded("correct", verbosity=level)) for level in levels)
    assert quiet == findings == []
    assert summary and "cuMemcpyHtoD" not in "".join(summary)
    assert "cuMemcpyHtoD" in "".join(trace) and "cuMemAlloc" in "".join(trace)


def test_quiet_still_logs():
    run = guarded("repair", verbosity="quiet")
    assert (said(run), run.verdicts) == ([], [("sparse-span", "fixed")])


def test_the_message_has_a_headline_a_picture_and_sites():
    run = guarded("repair")
    assert said(run)[0] == f"memguard: fixed sparse-span in cuMemcpy2D (pid {run.summary['pid']})"
    assert re.search(r"\[r#+\]\[\.+\]\[r#+\]", run.stderr), run.stderr
    assert re.search(r"reserve_blocks.* cuda_calls\.cpp:\d+", run.stderr), run.stderr


@pytest.mark.parametrize(("setting", "frames"), [(None, 16), (1, 1), (4, 4), (40, 40), (0, 0)])
def test_stack_depth(setting, frames):
    run = guarded("deep_allocation", stack_depth=setting)
    (allocation,) = run.findings[0]["ranges"]
    assert len(allocation.get("made", [])) == frames
    assert frames == 0 or "allocate_device" in allocation["made"][0]["function"]


@pytest.mark.parametrize(("repeats", "counts"), [(100, []), (101, [101]), (600, [128, 256, 512, 600])])
def test_repeats_are_folded(repeats, counts):
    run = guarded("repeated_refusal", env={"REPEATS": repeats})
    first, *later = run.findings
    assert len(later) == 99 and {finding["site"] for finding in later} == {first["site"]}
    assert "stack" in first and not any("stack" in finding or "message" in finding for finding in later)
    assert [record["count"] for record in run.records("repeats")] == counts
    assert run.summary["refused"] == repeats
    assert run.stderr.count("refused out-of-bounds in") == 1
    assert f"{repeats} findings" in run.stderr


def test_folded_repairs_are_still_made():
    run = guarded("repeated_repair")
    assert (run.status, run.summary["fixed"]) == (0, 150), str(run)


def test_another_stack_is_another_site():
    run = guarded("repair", "same_repair_elsewhere", "repair")
    first, second, third = (finding["site"] for finding in run.findings)
    assert first == third != second
    assert run.stderr.count("fixed sparse-span in") == 2


def test_threads_lose_no_count():
    run = guarded("refusals_in_eight_threads", env={"REPEATS": 50})
    assert (len(run.findings), run.summary["refused"]) == (100, 400)
    assert ["stack" in finding for finding in run.findings].count(True) == 1
    assert max(record["count"] for record in run.records("repeats")) == 400
