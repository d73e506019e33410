"""gpu_memguard and its pytest plugin, from the checkout. tests/install has them from the wheel."""

import sys

import harness
import pytest
from python_checks import FAILING, assert_faulty_tests_fail, run_pytest

ENV = {
    "PYTHONPATH": f"{harness.ROOT}/python:{harness.ROOT}/tests/python",
    "PATH": f"{harness.COMMAND.parent}:/usr/bin:/bin",
}
PLUGIN = {**ENV, "PYTEST_PLUGINS": "gpu_memguard.pytest_plugin"}


def test_a_guarded_process_can_ask_about_itself():
    script = f"""
import gpu_memguard as mg
from guarded_tests import upload
assert mg.is_guarded() and str(mg.library_path()) == "{harness.PRELOAD}"
assert mg.findings() == [] and mg.memory_by_site() == []
for _ in range(150):
    upload(65)
(finding,) = mg.findings()
assert (finding.rule, finding.action, finding.count) == ("out-of-bounds", "refused", 150), finding
assert str(finding.location).endswith("guarded_tests.py:19") and "65 B" in finding.message, finding
(holder,) = mg.memory_by_site()
assert (holder.bytes, holder.count, holder.kind, holder.device) == (9600, 150, "plain", 0)
assert holder.location.line == 18
"""
    run = harness.guarded(sys.executable, "-c", script, env=ENV, log=None)
    assert run.status == 0, str(run)


@pytest.mark.parametrize("start", ["", "ctypes.CDLL(library)", "ctypes.CDLL(library, ctypes.RTLD_GLOBAL)"])
def test_without_the_preload_it_says_how_to_start(start):
    script = f"""
import ctypes, gpu_memguard as mg
library = str(mg.library_path())
{start}
assert not mg.is_guarded()
mg.memory_by_site()
"""
    run = harness.bare(sys.executable, "-c", script, env=ENV)
    assert "NotGuardedError" in run.stderr and "memguard run -- jupyter lab" in run.stderr, str(run)
    assert ("loaded after the program had started, so it checks nothing" in run.stderr) == bool(start)


@pytest.mark.parametrize(
    ("options", "call", "says"),
    [
        ({"mode": "off"}, "findings", "NotGuardedError"),
        ({"log": "none"}, "findings", "MEMGUARD_LOG"),
        ({"table": "private"}, "memory_by_site", "MEMGUARD_TABLE"),
    ],
)
def test_what_cannot_be_known_is_an_error_and_not_an_empty_list(options, call, says):
    run = harness.guarded(
        sys.executable, "-c", f"import gpu_memguard; gpu_memguard.{call}()", env=ENV, **options
    )
    assert run.status == 1 and says in run.stderr.split("gpu_memguard.")[-1], str(run)


def test_pytest_fails_the_tests_that_cause_findings(tmp_path):
    assert_faulty_tests_fail(sys.executable, tmp_path, "--memguard", env=PLUGIN)
    assert not list(tmp_path.glob("*.jsonl"))


def test_pytest_with_xdist_and_a_level(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "conftest.py").write_text("import os\nassert os.environ['MEMGUARD_LEVEL'] == 'copies'\n")
    assert_faulty_tests_fail(sys.executable, tmp_path, "--memguard-level=copies", "-n", "2", env=PLUGIN)


def test_pytest_keeps_a_log_that_the_user_has_named(tmp_path):
    run, failures = run_pytest(
        sys.executable, tmp_path, "--memguard", env=PLUGIN | {"MEMGUARD_LOG": "own.jsonl"}
    )
    assert set(failures) == FAILING - {"test_child"} and run.findings, str(run)


def test_pytest_without_the_flag_judges_nothing(tmp_path):
    run, _ = run_pytest(sys.executable, tmp_path, "--strict-markers", env=PLUGIN)
    assert run.status == 0, str(run)


def test_a_finding_outside_any_test_fails_the_session(tmp_path):
    (tmp_path / "conftest.py").write_text("from guarded_tests import upload\nupload(65)\n")
    run, failures = run_pytest(sys.executable, tmp_path, "--memguard", "-k", "test_correct", env=PLUGIN)
    assert (run.status, failures) == (1, {}) and "findings outside any test" in run.stdout, str(run)
