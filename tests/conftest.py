"""Skips the tests that the chosen driver cannot run, and shares costly runs between workers."""

import fcntl
import hashlib
import os
import pickle

import harness
import pytest

pytest.register_assert_rewrite("case_checks")


def pytest_configure(config):
    config.addinivalue_line("markers", "fatal: kills a GPU context; on hardware only with TEST_FATAL=1")
    config.addinivalue_line("markers", "exclusive: measures or holds up the whole GPU, so it must run alone")
    config.addinivalue_line("markers", "slow: takes many seconds, so it starts early")


def pytest_report_header():
    return f"driver: {'real' if harness.REAL_DRIVER else 'simulated'}, build: {harness.BUILD}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """xdist deals each worker one stretch of the list: share the slow tests among their starts."""
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    stretch = len(items) / workers
    slow = [item for item in items if item.get_closest_marker("slow")]
    items[:] = [item for item in items if item not in slow]
    for worker in range(workers):
        start = int(worker * stretch) + 2
        items[start:start] = slow[worker::workers]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not harness.REAL_DRIVER:
        pytest.skip("needs a GPU (TEST_DRIVER=real)")
    if item.get_closest_marker("simulator") and harness.REAL_DRIVER:
        pytest.skip("needs the simulated driver")
    if item.get_closest_marker("fatal") and not harness.FATAL_ALLOWED:
        pytest.skip("kills a GPU context (TEST_FATAL=1)")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """once(key, compute) computes a value one time in a test run, however many workers ask for it."""
    folder = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        folder = folder.parent
    known = {}

    def lookup(key, compute):
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        if name not in known:
            with open(folder / name, "a+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                file.seek(0)
                stored = file.read()
                if not stored:
                    stored = pickle.dumps(compute())
                    file.write(stored)
            known[name] = pickle.loads(stored)
        return known[name]

    return lookup


def pytest_terminal_summary(terminalreporter):
    """Prints what tests have measured, as record_property("figure", text)."""
    for report in terminalreporter.getreports("passed"):
        for key, text in report.user_properties:
            if key == "figure":
                terminalreporter.write_line(text)
