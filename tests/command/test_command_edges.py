"""The user's own frame and call, ignored refusals, where the log goes, and `explain` for symptoms."""

import json
import signal

import harness
import pytest
from command_support import GRID, line_of, memguard, place, record_grid, report


def test_every_format_leads_with_the_users_frame_and_names_its_call(tmp_path):
    run = harness.guarded(GRID, "layers", folder=tmp_path)
    log = tmp_path / harness.LOG_NAME
    assert "in cuMemcpyHtoD, from MPI_Recv (pid" in run.stderr and "from cudaMemcpy (pid" in run.stderr, str(
        run
    )
    sites = {site["runtime_call"]: site["location"] for site in report(log)["findings"]}
    assert place(sites["MPI_Recv"]) == ("grid.cpp", line_of("PMPI_Recv(halo"))
    assert sites["MPI_Recv"]["name"] == "Halo::exchange::{lambda#1}"
    assert place(sites["cudaMemcpy"]) == ("grid.cpp", line_of("cudaMemcpy_ptds(halo"))
    for text in (
        run.stderr,
        *(memguard("report", "-f", form, log).stdout for form in ("text", "html", "sarif")),
    ):
        assert "from MPI_Recv" in text and "Halo::exchange::{lambda#1}" in text
    assert "operator" not in run.stderr + memguard("report", "--full", log).stdout.split("Peak memory")[0]


@pytest.mark.parametrize("under_run", [False, True])
def test_a_refusal_that_the_program_ignores_is_said_loudly_and_once(under_run, tmp_path):
    def stderr(*scenes):
        if under_run:
            return memguard("run", "--", GRID, *scenes, cwd=tmp_path).stderr
        return harness.guarded(GRID, *scenes).stderr

    said = stderr("overrun")
    assert said.count("WARNING: the exit status is 0, but 1 call was refused") == 1, said
    assert said.count("memguard: 1 finding") == 1, said
    assert "WARNING" not in stderr("overrun", "fail") + stderr("column")


def test_one_option_aborts_at_the_first_refusal_and_at_no_repair(tmp_path):
    done = memguard(
        "run", "--abort-on-refusal", "--log", "log", GRID, "column", "overrun", "stale", cwd=tmp_path
    )
    assert done.returncode == -signal.SIGABRT and "column=0,2" in done.stdout, done.stderr
    assert [site["rule"] for site in report(tmp_path / "log")["findings"]] == ["out-of-bounds", "sparse-span"]
    (tmp_path / "known").write_text("out-of-bounds:upload_weights")
    assert harness.guarded(GRID, "overrun", abort_on_refusal=1, suppress=tmp_path / "known").status == 0


def test_a_dash_sends_the_log_to_stderr(tmp_path):
    done = memguard("run", "--log", "-", "--", GRID, "column", cwd=tmp_path)
    assert (
        done.returncode == 0
        and not list(tmp_path.iterdir())
        and done.stderr.count("memguard: 1 finding") == 1
    )
    got = report(stdin=done.stderr.encode())
    assert got["totals"]["fixed"] == 1 and got["processes"][0]["exited"]


def test_a_missing_log_folder_is_made(tmp_path):
    record_grid(tmp_path, "column", env={"MEMGUARD_LOG": "a/%r/log.jsonl"})
    done = memguard("run", "--log", "b/c/log.jsonl", "--", GRID, "column", cwd=tmp_path)
    assert "1 finding at 1 site" in done.stderr
    assert (tmp_path / "a/0/log.jsonl").is_file() and (tmp_path / "b/c/log.jsonl").is_file()


def test_the_doctor_speaks_json(tmp_path):
    done = memguard("doctor", "--format", "json", cwd=tmp_path, env={"MEMGUARD_MODE": "fast"})
    got = json.loads(done.stdout)
    statuses = {check["name"]: check["status"] for check in got["checks"]}
    assert (done.returncode, got["healthy"], statuses["options"], statuses["repair"]) == (
        1,
        False,
        "failed",
        "ok",
    )


@pytest.mark.parametrize(
    ("symptom", "leads_to"),
    [
        ("leak", "memguard inspect PID"),
        ("OOM", "Out of memory"),
        ("cudaErrorMemoryAllocation", "Out of memory"),
        ("race", "racecheck"),
        ("700", "\ndriver-error ("),
        ("cudaErrorIllegalAddress", "\nuse-after-free ("),
        ("CUDA_ERROR_ILLEGAL_ADDRESS", "\ndriver-error ("),
        ("hipErrorInvalidValue", "\nsparse-span ("),
    ],
)
def test_a_symptom_leads_to_its_rules_or_command(symptom, leads_to):
    done = memguard("explain", symptom)
    assert done.returncode == 0 and leads_to in done.stdout
