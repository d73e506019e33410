"""`memguard run`: attaching, options, signals, the exit status and the closing summary."""

import os
import shlex
import shutil
import signal
import time
from pathlib import Path

import harness
import pytest
from command_support import GRID, counts, line_of, memguard, report, started


@pytest.fixture
def run(tmp_path):
    return lambda *args, **keywords: memguard("run", *args, cwd=tmp_path, **keywords)


def test_a_repair_ends_with_its_source_line_and_the_next_command(run, tmp_path):
    assert harness.bare(GRID, "column").facts["result"] == 1
    done = run("--", GRID, "column")
    assert done.returncode == 0 and "result=0\ncolumn=0,2\n" in done.stdout
    *_, headline, site, hint = done.stderr.splitlines()
    assert headline == "memguard: 1 finding at 1 site in 1 process: 1 fixed"
    assert f"sparse-span  grid.cpp:{line_of('return cuMemcpy2D')}" in site
    logs = shlex.split(hint.split("memguard report ")[1])
    assert counts(report(*logs, cwd=tmp_path)) == [("sparse-span", "fixed", 1)]


def test_a_clean_run_says_what_was_checked_and_leaves_no_file(run, tmp_path):
    done = run(GRID, "correct")
    assert "no findings in 1 process; checked 1 copy, 0 fills, 1 allocation and 1 free" in done.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("level", "said"),
    [("copies", "launches and the order"), ("standard", "only with --level deep"), ("deep", None)],
)
def test_a_clean_run_says_what_its_level_does_not_check(run, tmp_path, level, said):
    program = harness.program("kernel_access_cases")
    done = run("--level", level, "--log", "log.jsonl", "--", program, "write_past_the_end.twin")
    for text in (done.stderr, memguard("report", "log.jsonl", cwd=tmp_path).stdout):
        assert ("checked 1 launch, " in text) == (level != "copies"), text
        assert said in text if said else "--level" not in text


@pytest.mark.parametrize("pattern", ["shared.jsonl", "%p.jsonl"])
def test_runs_that_share_a_log_sum_up_their_own_processes(run, pattern):
    """The other run begins and ends during this one, as if from another terminal."""
    other = shlex.join(map(str, [harness.COMMAND, "run", "--log", pattern, "--", GRID, "column"]))
    script = f"env -u _MEMGUARD_RUNS {other} 2>other.txt; {GRID} correct; grep -c '1 finding at' other.txt"
    done = run("--log", pattern, "--exitcode", "9", "--", "sh", "-c", script)
    assert done.returncode == 0 and done.stdout.endswith("1\n"), done.stderr
    assert "no findings in 1 process" in done.stderr


def test_a_run_within_a_run_counts_for_both(run):
    done = run("--log", "log.jsonl", "--", harness.COMMAND, "run", "--", GRID, "column")
    assert done.stderr.count("1 finding at 1 site in 1 process") == 2, done.stderr


def test_a_log_that_cannot_grow_is_not_taken_for_a_program_without_gpu_calls(run, tmp_path):
    done = run("--", "sh", "-c", f"trap '' XFSZ; ulimit -f 0; exec {GRID} column")
    assert "the log could not be written" in done.stderr and "no GPU call" not in done.stderr, done.stderr
    assert "fixed sparse-span" in done.stderr and list(tmp_path.iterdir()) == []


def test_it_is_never_silently_inactive(run):
    assert "no GPU call was seen" in run("--verbosity", "quiet", "true").stderr
    assert "linked statically" in run(harness.program("static_program")).stderr
    assert "no GPU call was seen" in run("env", "-u", "LD_PRELOAD", GRID, "column").stderr
    assert "nothing was checked" in run("--mode", "off", GRID, "column").stderr


def test_children_in_other_folders_are_summed_up(run, tmp_path):
    (tmp_path / "sub").mkdir()
    done = run("sh", "-c", 'cd sub; "$0" column; "$0" column overrun', GRID)
    assert "3 findings at 2 sites in 2 processes: 1 refused, 2 fixed" in done.stderr


def test_an_earlier_run_in_the_same_log_is_not_counted(run, tmp_path):
    run("--log", "a[%r]%%.jsonl", GRID, "overrun")
    assert "no findings in 1 process" in run("--log", "a[%r]%%.jsonl", GRID, "correct").stderr
    assert len(report(tmp_path / "a[0]%.jsonl")["processes"]) == 2


def test_no_log_is_left_if_none_is_wanted(run, tmp_path):
    done = run("--log", "none", GRID, "column", env={"TMPDIR": tmp_path})
    assert "1 fixed" in done.stderr and "memguard report" not in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_flags_become_variables_and_win_over_them(run):
    flags = ["--mode", "Strict", "--rules", "overlap=abort", "--rules=unmapped=report", "--stack-depth", "4"]
    done = run(*flags, "--cupti", "env", env={"MEMGUARD_MODE": "off", "MEMGUARD_PEER": "stage"})
    assert {
        "MEMGUARD_MODE=Strict",
        "MEMGUARD_RULES=overlap=abort,unmapped=report",
        "MEMGUARD_STACK_DEPTH=4",
        "MEMGUARD_CUPTI=1",
        "MEMGUARD_PEER=stage",
    } <= set(done.stdout.splitlines())
    assert "result=1" in run("--mode", "strict", GRID, "column").stdout


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--mode", "stirct"], {}, "--mode"),
        (["--rules", "sparse-spam=fix"], {}, "sparse-span"),
        (["--exitcode", "300"], {}, "0 to 255"),
        (["--log", "/dev/null/x.jsonl"], {}, "cannot write the log"),
        (["--log", "."], {}, "is a folder"),
        (["--suppress", "absent"], {}, "cannot read absent"),
        (["--bogus"], {}, "--bogus"),
        ([], {"MEMGUARD_MOED": "fix"}, "MEMGUARD_MODE"),
    ],
)
def test_bad_options_stop_it_before_the_program(flags, env, words, run):
    done = run(*flags, "--", "echo", "started", env=env)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_a_suppression_file_is_found_from_another_folder(run, tmp_path):
    (tmp_path / "quiet").write_text("sparse-span:^grid$\n")
    done = run("--suppress", "quiet", "sh", "-c", 'cd /; "$0" column', GRID)
    assert "no findings" in done.stderr and "1 suppressed" in done.stderr


@pytest.mark.parametrize("dashes", [[], ["--"]])
def test_arguments_and_input_reach_the_program_untouched(dashes, run):
    words = ["--help", "", "[a,b]", "--", "--mode", "a b", "report"]
    done = run(*dashes, "sh", "-c", 'cat; printf "%s|" "$@"', "sh", *words, stdin=b"in:")
    assert done.stdout == "in:" + "|".join(words) + "|"


def test_an_existing_preload_stays_first(run):
    done = run("printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert done.stdout == f"libm.so.6:{harness.PRELOAD}\n"


def test_exit_statuses(run, tmp_path):
    (tmp_path / "data").touch()
    assert run("sh", "-c", "exit 42").returncode == 42
    assert run("sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV
    assert (run("./absent").returncode, run("./data").returncode, run().returncode) == (127, 126, 2)
    assert run("--exitcode", "9", "sh", "-c", '"$0" column; true', GRID).returncode == 9
    assert run("--exitcode", "9", "sh", "-c", '"$0" column; exit 5', GRID).returncode == 5
    assert run("--exitcode", "9", GRID, "correct").returncode == 0


@pytest.mark.parametrize("name", ["TERM", "HUP", "USR1"])
def test_signals_are_passed_on(name, tmp_path):
    script = f'trap "exit 7" {name}; echo ready=$$; while :; do sleep 0.02; done'
    with started(harness.COMMAND, "run", "sh", "-c", script, cwd=tmp_path) as (process, _):
        process.send_signal(getattr(signal, f"SIG{name}"))
        assert process.wait(30) == 7


def test_a_killed_program_is_still_summed_up(tmp_path):
    with started(harness.COMMAND, "run", GRID, "column", "wait", cwd=tmp_path) as (process, pid):
        os.kill(pid, signal.SIGKILL)
        assert process.wait(30) == -signal.SIGKILL
        text = process.stderr.read()
    assert "1 fixed" in text and f"killed by SIGKILL. For its address map: memguard inspect {pid}" in text


def test_the_program_does_not_outlive_a_killed_command(tmp_path):
    def running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False

    with started(harness.COMMAND, "run", GRID, "wait", cwd=tmp_path) as (process, pid):
        process.kill()
        deadline = time.monotonic() + 30
        while running(pid) and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not running(pid)


@pytest.mark.parametrize(("prefix", "lib"), [("a", "lib64"), ("a", "lib/x86_64-linux-gnu"), ("a b%", "lib")])
def test_the_library_is_found_wherever_the_tree_is_moved(prefix, lib, run, tmp_path):
    root = tmp_path / prefix
    (root / "bin").mkdir(parents=True)
    shutil.copytree(harness.BUILD / "lib" / "memguard", root / "lib" / "memguard")
    (tmp_path / "link").symlink_to(shutil.copy(harness.COMMAND, root / "bin"))
    done = run(GRID, "column", command=tmp_path / "link")
    assert done.returncode == 2 and "libmemguard.so is not beside this command" in done.stderr
    (root / lib).mkdir(exist_ok=True)
    shutil.copy(harness.PRELOAD, root / lib)
    assert "column=0,2" in run(GRID, "column", command=tmp_path / "link").stdout
