"""MEMGUARD_MODE, MEMGUARD_RULES, MEMGUARD_EXITCODE, and bad settings."""

import resource
import shutil
import signal
from functools import partial
from pathlib import Path

import harness
import pytest

pytestmark = pytest.mark.simulator
guarded = partial(harness.guarded, "policy_cases")

RIGHT = (0, "right")
UNTOUCHED = (1, "untouched")
SPOILED = (0, "wrong")


def effect(run):
    assert run.status == 0, str(run)
    return run.facts["result"], run.facts["bytes"]


@pytest.mark.parametrize(
    ("options", "expected", "action"),
    [
        ({}, RIGHT, "fixed"),
        ({"mode": "fix"}, RIGHT, "fixed"),
        ({"mode": "report"}, SPOILED, "reported"),
        ({"mode": "strict"}, UNTOUCHED, "refused"),
        ({"mode": " Strict\t"}, UNTOUCHED, "refused"),
        ({"mode": "off"}, SPOILED, None),
        ({"rules": "overlap=ignore"}, SPOILED, None),
        ({"rules": "overlap=report"}, SPOILED, "reported"),
        ({"rules": "overlap=refuse"}, UNTOUCHED, "refused"),
        ({"rules": "sparse-span=refuse"}, RIGHT, "fixed"),
        ({"rules": " Sparse-Span = Fix , OVERLAP = Refuse "}, UNTOUCHED, "refused"),
        ({"rules": "all=report"}, SPOILED, "reported"),
        ({"rules": "all=ignore,overlap=fix"}, RIGHT, "fixed"),
        ({"mode": "report", "rules": "overlap=fix"}, RIGHT, "fixed"),
        ({"mode": "strict", "rules": "overlap=report"}, SPOILED, "reported"),
    ],
    ids=str,
)
def test_the_action_decides_what_becomes_of_a_copy(options, expected, action):
    run = guarded("overlap", **options)
    assert effect(run) == expected
    assert run.verdicts == ([("overlap", action)] if action else [])
    assert not run.records("warning") and ("memguard:" in run.stderr) == bool(action), str(run)


def test_off_leaves_no_trace():
    run = guarded("repair", mode="off", verbosity="trace", exitcode=9)
    assert (effect(run), run.files) == (UNTOUCHED, {}) and "memguard" not in run.stderr


def test_an_ignored_rejection_is_not_reported_under_another_rule():
    run = guarded("repair", rules="sparse-span=ignore")
    assert (effect(run), run.findings) == (UNTOUCHED, [])


def test_asking_to_fix_everything_never_clamps_an_overrun():
    run = guarded("refusal", rules="all=fix")
    assert (run.facts["overrun"], run.verdicts) == (1, [("out-of-bounds", "refused")])


@pytest.mark.parametrize(("case", "rule"), [("repair", "sparse-span"), ("refusal", "out-of-bounds")])
def test_abort_logs_first_and_dies_inside_the_call(case, rule):
    run = guarded(case, rules=f"{rule}=abort")
    assert run.status == -signal.SIGABRT
    assert not {"result", "overrun"} & set(run.facts)
    assert [finding["rule"] for finding in run.findings] == [rule]
    assert rule in run.stderr


def test_abort_leaves_a_core_that_shows_the_call(tmp_path):
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if "/" in pattern or pattern.startswith("|") or resource.getrlimit(resource.RLIMIT_CORE)[1] == 0:
        pytest.skip("this machine does not write cores into the current folder")
    program = harness.program("policy_cases")
    script = 'ulimit -c "$(ulimit -H -c)" && exec "$0" refusal'
    run = harness.guarded("/bin/sh", "-c", script, program, rules="out-of-bounds=abort", folder=tmp_path)
    assert run.status == -signal.SIGABRT, str(run)
    cores = [path for path in tmp_path.iterdir() if path.name != harness.LOG_NAME]
    if not cores:
        pytest.skip("this kernel writes no cores")
    trace = harness.bare(shutil.which("gdb"), "-batch", "-nx", "-ex", "bt", program, cores[0]).stdout
    assert "cuMemsetD8" in trace and "overrun" in trace and "case_refusal" in trace, trace


def test_abort_spares_other_rules():
    assert effect(guarded("repair", rules="out-of-bounds=abort")) == RIGHT


@pytest.mark.parametrize(
    ("cases", "options", "status"),
    [
        (["repair"], {}, 0),
        (["repair"], {"exitcode": 42}, 42),
        (["refusal"], {"exitcode": " 42 "}, 42),
        (["repair"], {"exitcode": 42, "mode": "report", "log": "none", "verbosity": "quiet"}, 42),
        (["correct"], {"exitcode": 42}, 0),
        (["repair"], {"exitcode": 42, "rules": "all=ignore"}, 0),
        (["repair", "exit_with_7"], {"exitcode": 42}, 7),
    ],
    ids=str,
)
def test_exit_code(cases, options, status):
    run = guarded(*cases, **options)
    assert run.status == status
    assert "== passed" in run.stdout
    assert options.get("log") == "none" or run.summary


def test_a_forked_child_does_not_answer_for_its_parent():
    run = guarded("repair", "fork_an_idle_child", exitcode=42)
    assert (run.status, run.facts["child_status"], run.summary["fixed"]) == (42, 0, 1)


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("MEMGUARD_MODE", "stirct", ["stirct", "strict"]),
        ("MEMGUARD_VERBOSITY", "quite", ["quite", "quiet"]),
        ("MEMGUARD_RULES", "sparse-spam=refuse", ["sparse-spam", "sparse-span"]),
        ("MEMGUARD_RULES", "sparse-span=refuze", ["refuze", "refuse"]),
        ("MEMGUARD_RULES", "sparse-span", ["sparse-span"]),
        ("MEMGUARD_PEER", "staged", ["staged", "stage"]),
        ("MEMGUARD_REPAIR", "peices", ["peices", "pieces"]),
        ("MEMGUARD_EXITCODE", "256", ["256"]),
        ("MEMGUARD_EXITCODE", "3x", ["3x"]),
        ("MEMGUARD_STACK_DEPTH", "-1", ["-1"]),
        ("MEMGUARD_STACK_DEPTH", "9" * 30, []),
        ("MEMGUARD_MOED", "strict", ["MEMGUARD_MODE"]),
    ],
)
def test_a_bad_setting_gets_one_warning_and_the_default(variable, value, named):
    run = guarded("repair", "same_repair_elsewhere", env={variable: value})
    assert effect(run) == RIGHT
    warnings = [line for line in run.stderr.splitlines() if variable in line]
    assert len(warnings) == 1 and all(name in warnings[0] for name in named), run.stderr
    assert len(run.records("warning")) == 1


def test_the_good_rules_beside_a_bad_one_apply():
    assert effect(guarded("repair", rules="nonsense=fix,sparse-span=refuse")) == UNTOUCHED


def test_a_bad_value_cannot_steer_the_terminal():
    run = guarded("correct", mode="\x1b[2J\nmemguard: forged\udcff")
    assert "\x1b" not in run.stderr and "\nmemguard: forged" not in run.stderr, run.stderr
    assert len(run.records("warning")) == 1
