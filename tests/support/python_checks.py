"""Runs `pytest --memguard` on tests/python/guarded_tests.py, and holds it to the verdicts that are due."""

import shutil
from xml.etree import ElementTree

import harness

FAILING = {
    "test_overruns[first]",
    "test_overruns[many]",
    "test_overruns[folded]",
    "test_expected_another",
    "test_expected_in_vain",
    "test_teardown",
    "test_child",
}


def run_pytest(python, folder, *arguments, env=None):
    """The run, and the text of each failure or error by its test's name."""
    shutil.copy(harness.ROOT / "tests/python/guarded_tests.py", folder / "test_guarded.py")
    env = {"PYTEST_XDIST_WORKER": None, "PYTEST_XDIST_WORKER_COUNT": None, **(env or {})}
    run = harness.bare(
        python, "-m", "pytest", "--junitxml=results.xml", *arguments, folder=folder, env=env, timeout=180
    )
    assert (folder / "results.xml").exists(), str(run)
    cases = ElementTree.parse(folder / "results.xml").iter("testcase")
    return run, {
        case.get("name"): part.text for case in cases for part in case if part.tag in ("failure", "error")
    }


def assert_faulty_tests_fail(python, folder, *arguments, env=None):
    run, failures = run_pytest(python, folder, *arguments, env=env)
    assert run.status == 1 and set(failures) == FAILING, str(run)
    assert "refused out-of-bounds in cuMemcpyHtoD" in failures["test_child"]
    assert (
        "300 times" in failures["test_overruns[many]"]
        and "test_guarded.py:19" in failures["test_overruns[folded]"]
    )
    assert "expected a finding of any rule" in failures["test_expected_in_vain"]
