"""`pytest --memguard`: starts pytest again under memguard, and fails each test that causes a finding."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import pytest

from . import _native

# Set for the pytest that runs under memguard: the folder of the logs, or empty if the user has named a log.
_FOLDER = "GPU_MEMGUARD_PYTEST"
_MARKER = "memguard_expected"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("memguard")
    group.addoption("--memguard", action="store_true", help="fail each test that causes a memguard finding")
    group.addoption("--memguard-level", metavar="LEVEL", help="as `memguard run --level`; implies --memguard")


# The outermost wrapper, so that output is not captured yet, and no conftest.py has touched the GPU.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    options = early_config.known_args_namespace
    if options.memguard or options.memguard_level:
        if _FOLDER not in os.environ:
            _start_again(early_config, options.memguard_level)
        if _native.flush_log() is None:
            raise pytest.UsageError("--memguard: memguard is off, or its library could not be preloaded")
        early_config.pluginmanager.register(_Guard(os.environ[_FOLDER]), "memguard-guard")
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_MARKER}(*rules): the test must cause a finding of each of these rules, or of any"
    )


def _start_again(config: pytest.Config, level: str | None) -> NoReturn:
    if list(config.invocation_params.args) != sys.argv[1:]:
        raise pytest.UsageError("--memguard starts pytest again, so it cannot be passed to pytest.main()")
    with tempfile.TemporaryDirectory(prefix="memguard-pytest-") as folder:
        own_log = bool(os.environ.get("MEMGUARD_LOG"))
        try:
            command = [str(_native.command()), "run"]
        except _native.MemguardError as error:
            raise pytest.UsageError(f"--memguard: {error}") from None
        command += [] if own_log else ["--log", folder.replace("%", "%%") + "/%p.jsonl"]
        command += [] if os.environ.get("MEMGUARD_VERBOSITY") else ["--verbosity", "quiet"]
        command += ["--level", level] if level else []
        again = getattr(sys, "orig_argv", ["", "-m", "pytest", *sys.argv[1:]])[1:]
        child = subprocess.Popen(
            [*command, "--", sys.executable, *again],
            env={**os.environ, _FOLDER: "" if own_log else folder},
            close_fds=False,
        )
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the child too
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        status = child.wait()
    os._exit(status if status >= 0 else 128 - status)


@dataclass
class _Site:
    rule: str
    first_record: bytes
    count: int = 0


class _Log:
    """Tells what has been logged since it was last asked."""

    def __init__(self, folder: str) -> None:
        # With a log of its own, each xdist worker also knows the findings of its tests' children.
        self.own_path = os.path.join(folder, f"{os.getpid()}.jsonl") if folder else None
        if self.own_path:
            os.environ["MEMGUARD_LOG"] = self.own_path.replace("%", "%%")
        elif os.environ["MEMGUARD_LOG"].strip().lower() == "none":
            raise pytest.UsageError("--memguard reads the log, so MEMGUARD_LOG cannot be none")
        self.offsets: dict[str, int] = {}
        self.sites: dict[tuple[str, int], _Site] = {}

    def news(self) -> list[_Site]:
        before: dict[tuple[str, int], int] = {}
        for line, record in self._records():
            key = record["run"], record["site"]
            site = self.sites.setdefault(key, _Site(record["rule"], line))
            before.setdefault(key, site.count)
            site.count = record.get("count", site.count + 1)
        return [replace(self.sites[key], count=self.sites[key].count - old) for key, old in before.items()]

    def _records(self) -> Generator[tuple[bytes, dict[str, Any]], None, None]:
        # A plugin may have used the GPU before MEMGUARD_LOG was changed, so there can be two.
        for path in {_native.flush_log(), self.own_path}:
            if not path or not os.path.isfile(path):
                continue
            with open(path, "rb") as file:
                file.seek(self.offsets.get(path, 0))
                *lines, unfinished = file.read().split(b"\n")
                self.offsets[path] = file.tell() - len(unfinished)
            for line in lines:
                try:
                    record = json.loads(line)
                except ValueError:
                    continue  # cut short by a kill or a full disk
                if record["type"] in ("finding", "repeats") and (
                    self.own_path or record["pid"] == os.getpid()
                ):
                    yield line, record


def _text(sites: list[_Site]) -> str:
    log = b""
    for site in sites:
        first = json.loads(site.first_record)
        label = {key: first[key] for key in ("run", "pid", "host", "time", "rule", "action", "call", "site")}
        total = json.dumps({"v": 1, "type": "repeats", **label, "count": site.count})
        log += site.first_record + b"\n" + total.encode() + b"\n"
    # The processes have not ended, so what the report says of them is no news.
    return _native.ask("report", "-", log=log).split("\nProcesses\n")[0].rstrip()


class _Guard:
    def __init__(self, folder: str) -> None:
        self.log = _Log(folder)
        self.rules_seen: set[str] = set()
        self.outside_tests: list[str] = []

    def _note_outside_tests(self) -> None:
        sites = self.log.news()
        if sites:
            self.outside_tests.append(_text(sites))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        self._note_outside_tests()
        self.rules_seen.clear()

    # The outermost wrapper, so that it sees what xfail has made of the outcome.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        sites = self.log.news()
        self.rules_seen.update(site.rule for site in sites)
        markers = list(item.iter_markers(_MARKER))
        expected = {rule for marker in markers for rule in marker.args}
        any_rule = any(not marker.args for marker in markers)
        unexpected = [site for site in sites if not any_rule and site.rule not in expected]
        problems = [_text(unexpected)] if unexpected else []
        if report.when == "call" and report.passed:
            missing = sorted(expected - self.rules_seen) or (
                ["any rule"] if any_rule and not self.rules_seen else []
            )
            problems += [f"memguard: expected a finding of {rule}, and there was none" for rule in missing]
        if not problems:
            return
        if report.failed or hasattr(report, "wasxfail"):
            report.sections.append(("memguard", "\n".join(problems)))
        else:
            report.outcome = "failed"
            report.longrepr = "\n".join(problems)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        self.outside_tests += getattr(node, "workeroutput", {}).get("memguard", [])

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._note_outside_tests()
        getattr(session.config, "workeroutput", {})["memguard"] = self.outside_tests
        if self.outside_tests and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_report_header(self) -> str:
        return f"memguard: {_native.loaded_library()}"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self.outside_tests:
            terminalreporter.section("memguard findings outside any test", red=True)
            terminalreporter.line("\n\n".join(self.outside_tests))
