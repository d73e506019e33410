"""Runs the cases of the programs in gpu/, and finds the lines of their findings."""

import importlib.util
import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import harness
import pytest
import toolkit

SETTINGS = {
    "NCCL_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
    "PYTORCH_ALLOC_CONF": None,
    "PYTORCH_CUDA_ALLOC_CONF": None,
    "PYTORCH_NVML_BASED_CUDA_CHECK": 1,  # the other check starts CUDA, which a parent must not
    "TORCHINDUCTOR_COMPILE_THREADS": 1,
}
# Loading a kernel at its first launch waits for the device.
EAGER = {"CUDA_MODULE_LOADING": "EAGER"}
# A held stream stops all that share its hardware queue. A GPU has too few for every test to take so many.
MANY_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": 32}
FLAGS = {"guarded": [], "strict": ["--mode=strict"], "deep": ["--level=deep"]}


def needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"{module} is not installed")


@dataclass(repr=False)
class Outcome:
    """What came of one case in one process."""

    name: str
    right: bool | None  # None if it raised
    error: str
    findings: list  # each with the details of its site

    @property
    def verdicts(self):
        return [(finding["rule"], finding["action"]) for finding in self.findings]

    def __repr__(self):
        told = [f"{one['rule']} {one['action']}: {text_of(one)}" for one in self.findings[:5]]
        return "\n".join([f"{self.name}: right={self.right}", self.error, *told])


def text_of(finding):
    return "\n".join(finding["message"])


def launch(way, *command, env=None, timeout=200):
    """Runs a command "bare", or under `memguard run` in one of the ways of FLAGS."""
    guard = [] if way == "bare" else [harness.COMMAND, "run", *FLAGS[way], f"--log={harness.LOG_NAME}", "--"]
    hold = harness.program(harness.PROGRAMS / "libhold.so")
    return harness.bare(
        *guard, *command, env={**SETTINGS, "LD_PRELOAD": hold, **(env or {})}, timeout=timeout
    )


def run_python_cases(way, script, names, env=None):
    """For each name, an Outcome from each process that ran it."""
    run = launch(way, sys.executable, script, *names, env=env)
    assert not run.records("warning"), str(run)
    sites = {(one["run"], one["site"]): one for one in run.findings if "message" in one}
    outcomes = {}
    for case in {(case["pid"], case["name"]): case for case in run.records("case")}.values():
        own = [one for one in run.findings if one["pid"] == case["pid"]]
        found = [sites[one["run"], one["site"]] for one in own if case["start"] <= one["time"] <= case["end"]]
        outcome = Outcome(case["name"], case.get("right"), case.get("error", ""), found)
        outcomes.setdefault(case["name"], []).append(outcome)
    assert set(outcomes) == set(names), str(run)
    return outcomes


def mark_at(source, frame):
    """The comment on a frame's line, if that is in this source."""
    if Path(frame.get("file", "")).name != source.name:
        return None
    comment = "  # " if source.suffix == ".py" else "  // "
    return source.read_text().splitlines()[frame["line"] - 1].partition(comment)[2]


def marks_in(source, frames):
    return {mark_at(source, frame) for frame in frames}


def reported_place(finding):
    """The frame at which a report puts the finding."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as log:
        print(json.dumps(finding, separators=(",", ":")), file=log, flush=True)
        report = harness.bare(harness.COMMAND, "report", "--format", "json", log.name)
    (site,) = json.loads(report.stdout)["findings"]
    return site["location"]


def build_cases(source, once, tmp_path_factory):
    """Builds a program on gpu/runtime_scene.h, one time for all workers."""

    def build():
        frame = [harness.ROOT / "tests/support" / name for name in ("case_frame.cpp", "hold.cpp")]
        options = ["-g", "-I", harness.ROOT, "-Xlinker=--export-dynamic", "-ldl"]
        return toolkit.nvcc(source, tmp_path_factory.mktemp("nvcc") / source.stem, *frame, *options)

    return once(source.name, build)


def check_each(names, check):
    """Checks all before it fails, since they share costly runs."""
    failures = []
    for name in names:
        try:
            check(name)
        except AssertionError as failure:
            failures.append(f"--- {name}\n{failure}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
