"""Runs a program bare or under memguard, and gives back what it printed and logged.

TEST_BUILD_DIR   the build folder; by default build/ in this checkout
TEST_DRIVER      `simulator` (default) or `real`
TEST_FATAL       1 lets runs that kill a context take place on a real GPU
"""

import contextlib
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", ROOT / "build")).resolve()
PROGRAMS = BUILD / "tests" / "bin"
PRELOAD = BUILD / "lib" / "libmemguard.so"
HEAP = BUILD / "lib" / "libmemguard-heap.so"
COMMAND = BUILD / "bin" / "memguard"
SIMULATOR = BUILD / "sim"
LOG_NAME = "log.jsonl"

_DRIVER = os.environ.get("TEST_DRIVER", "simulator")
if _DRIVER not in ("simulator", "real"):
    raise ValueError(f"TEST_DRIVER is {_DRIVER!r}; it must be 'simulator' or 'real'")
REAL_DRIVER = _DRIVER == "real"
FATAL_ALLOWED = not REAL_DRIVER or os.environ.get("TEST_FATAL") == "1"

_LAUNCHER_VARIABLES = ("OMPI_", "PMI_", "PMIX_", "SLURM_", "RANK", "LOCAL_RANK")


def parse_log(data):
    """The records in the bytes of a log. Anything but whole lines of UTF-8 JSON is an error."""
    assert not data or data.endswith(b"\n"), f"the log ends inside a record: {data[-200:]!r}"
    return [json.loads(line.decode()) for line in data.split(b"\n")[:-1]]


@dataclass(repr=False)
class Run:
    """One finished process."""

    command: list
    status: int  # negative: killed by that signal
    stdout: str
    stderr: str
    log: list = field(default_factory=list)  # the records of every *.jsonl file that it left
    files: dict = field(default_factory=dict)  # the bytes of those files, by relative path

    def records(self, kind):
        return [record for record in self.log if record["type"] == kind]

    @property
    def findings(self):
        return self.records("finding")

    @property
    def verdicts(self):
        """(rule, action) of each finding, in order."""
        return [(finding["rule"], finding["action"]) for finding in self.findings]

    @property
    def summary(self):
        summaries = self.records("summary")
        assert len(summaries) == 1, self
        return summaries[0]

    @property
    def facts(self):
        """The `key=value` lines on stdout; numbers are converted."""
        pairs = (line.split("=", 1) for line in self.stdout.splitlines() if "=" in line)
        return {key: _number(value) for key, value in pairs if key.isidentifier()}

    def __repr__(self):
        return f"<run of {Path(self.command[0]).name}: status {self.status}>"

    def __str__(self):
        return (
            f"{' '.join(self.command)}\nstatus {self.status}, findings {self.verdicts[:20]}\n"
            f"--- stdout\n{self.stdout[-4000:]}\n--- stderr\n{self.stderr[-6000:]}"
        )


def _number(text):
    try:
        return int(text, 0)
    except ValueError:
        return text


def program(name):
    """The path of a test program; a name with a slash in it is a path already."""
    path = Path(name) if "/" in str(name) else PROGRAMS / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is not built: run tools/test, or set TEST_BUILD_DIR")
    return path


def environment(changes=None):
    """This process's environment with the chosen driver, and with nothing that would steer memguard."""
    dropped = ("MEMGUARD_", "CUDASIM_", "LD_PRELOAD", *_LAUNCHER_VARIABLES)
    env = {key: value for key, value in os.environ.items() if not key.startswith(dropped)}
    if not REAL_DRIVER:
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [str(SIMULATOR), env.get("LD_LIBRARY_PATH")]))
    env.update(changes or {})
    return {key: str(value) for key, value in env.items() if value is not None}


def bare(name, *args, env=None, folder=None, timeout=60):
    """Runs a program in `folder` (by default a temporary one). A None in `env` unsets that variable."""
    command = [str(program(name)), *map(str, args)]
    # Children inherit the limit; preexec_fn would be unsafe beside threads.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with contextlib.nullcontext(folder) if folder else tempfile.TemporaryDirectory() as cwd:
        with subprocess.Popen(
            command,
            cwd=cwd,
            env=environment(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                out, err = process.communicate()
                err += f"\n[killed by the test after {timeout} s]\n".encode()
        logs = sorted(path for path in Path(cwd).rglob("*.jsonl") if path.is_file())
        files = {str(path.relative_to(cwd)): path.read_bytes() for path in logs}
    log = [record for data in files.values() for record in parse_log(data)]
    out, err = (text.decode(errors="backslashreplace") for text in (out, err))
    return Run(command, process.returncode, out, err, log, files)


def guarded(name, *args, env=None, folder=None, timeout=60, **options):
    """Like bare(), under memguard. mode="report" sets MEMGUARD_MODE, and so on; log=None unsets that one."""
    settings = {f"MEMGUARD_{key.upper()}": value for key, value in {"log": LOG_NAME, **options}.items()}
    preload = f"{program(HEAP)}:{PRELOAD}" if options.get("level") == "deep" else program(PRELOAD)
    env = {"LD_PRELOAD": preload, **settings, **(env or {})}
    return bare(name, *args, env=env, folder=folder, timeout=timeout)


def tool(name):
    """The path of an installed program. Without it the test is skipped."""
    return shutil.which(name) or pytest.skip(f"needs {name}")


def cached(name, pattern):
    """A file that tools/setup got from conda-forge. Without it the test is skipped, and in CI it fails."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "memguard" / name
    for path in folder.glob(pattern):
        return path
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{folder} is missing: run tools/setup test")


def exports(library):
    """The names that a shared library defines, without their versions."""
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True
    )
    symbols = (line.split() for line in listing.stdout.splitlines())
    return {name.split("@")[0] for _, kind, name in symbols if kind != "A"}
