"""In a Python process every site leads with the user's own line."""

import json
import re
import sys
from pathlib import Path

import harness
import pytest

RELEASES = [
    "own",
    *(pytest.param(f"python3{minor}", marks=pytest.mark.simulator) for minor in (10, 12, 13, 14, 15)),
]

LIBRARY = """\
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
def start():
    context = ctypes.c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
def allocate(depth=40):
    if depth:
        return allocate(depth - 1)
    buffer = ctypes.c_uint64()
    cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(8 << 20))
    return buffer
def free(buffer):
    return cuda.cuMemFree_v2(buffer)
def free_without_frames(buffer):
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, cuda.cuMemFree_v2, buffer)
    libc.pthread_join(thread, None)
"""
SCRIPT = """\
import os, subprocess, sys
sys.path.append("site-packages")
import framework
def make():
    return framework.allocate()
def release(buffer):
    framework.free(buffer)
framework.start()
kept = framework.allocate()
buffer = make()
release(buffer)
framework.free(buffer)
framework.free_without_frames(buffer)
subprocess.run([sys.argv[1], "inspect", str(os.getpid())], env={})
"""


def interpreter(release):
    return sys.executable if release == "own" else harness.cached(release, "bin/python")


@pytest.mark.parametrize("release", RELEASES)
def test_sites_agree_with_the_interpreter_while_code_comes_and_goes(release):
    script = Path(__file__).with_name("python_sites.py")
    run = harness.bare(interpreter(release), script, harness.program("stack_probe.so"))
    assert (run.status, run.facts.get("wrong")) == (0, "[]"), str(run)
    assert run.facts["marker"] == "a thread with no Python frames, as in a backward pass"
    assert run.facts["sites"] > 40 and run.facts["reused"] > 100 and run.facts["native"] > 0, str(run)


def install_framework(folder):
    (folder / "site-packages").mkdir()
    (folder / "site-packages/framework.py").write_text(LIBRARY)


def run_script(release, folder, **options):
    install_framework(folder)
    (folder / "train.py").write_text(SCRIPT)
    run = harness.guarded(interpreter(release), "train.py", harness.COMMAND, folder=folder, **options)
    assert run.status == 0 and [rule for rule, _ in run.verdicts] == ["bad-free"] * 2, str(run)
    return run


def places(frames):
    return [f"{Path(frame['file']).name}:{frame['line']}" for frame in frames]


def check_leads(text, label, user, library):
    assert re.search(rf"{label} at +{user}\n +through +{library}\n", re.sub(r"\S*/", "", text)), text


@pytest.mark.parametrize("release", RELEASES)
def test_messages_and_logs_have_the_users_line_and_the_librarys(release, tmp_path):
    run = run_script(release, tmp_path)
    check_leads(run.stderr, "called", "<module> +train.py:12", "free +framework.py:15")
    check_leads(run.stderr, "allocated", "make +train.py:5", "allocate +framework.py:12")
    check_leads(run.stderr, "freed", "release +train.py:7", "free +framework.py:15")
    assert run.stderr.count("no Python frames") == 1

    with_frames, without = run.findings
    assert (places(with_frames["python"]), without["python"]) == (["framework.py:15", "train.py:12"], [])
    (freed,) = with_frames["ranges"]
    assert places(freed["made_python"]) == ["framework.py:12", *["framework.py:10"] * 15, "train.py:5"]
    assert places(freed["ended_python"]) == ["framework.py:15", "train.py:7", "train.py:11"]
    assert all(frame["module"] for frame in with_frames["stack"] + freed["made"] + freed["ended"])
    assert places(run.summary["held"][0]["made_python"])[-1] == "train.py:9"


THROUGH_A_LAUNCHER = """\
import sys
sys.path.append("site-packages")
import framework
exec("def launcher(call, *arguments):\\n    return call(*arguments)")
def step():
    return launcher(framework.allocate)
framework.start()
buffer = step()
framework.free(buffer)
launcher(framework.free, buffer)
"""


@pytest.mark.parametrize(
    ("arguments", "name"),
    [(["train.py"], "train.py"), (["-c", THROUGH_A_LAUNCHER], "<string>")],
    ids=["file", "command"],
)
def test_a_generated_launcher_is_passed_over(arguments, name, tmp_path):
    install_framework(tmp_path)
    (tmp_path / "train.py").write_text(THROUGH_A_LAUNCHER)
    run = harness.guarded(sys.executable, *arguments, folder=tmp_path)
    check_leads(run.stderr, "called", f"<module> +{name}:10", "free +framework.py:15")
    check_leads(run.stderr, "allocated", f"step +{name}:6", "allocate +framework.py:12")


def test_the_command_line_of_a_spawned_child_is_not_the_users(tmp_path):
    install_framework(tmp_path)
    (tmp_path / "site-packages/worker.py").write_text(
        "from framework import *\ndef work():\n    start(); buffer = allocate(); free(buffer); free(buffer)\n"
    )
    script = "import multiprocessing as m, worker; m.get_context('spawn').Process(target=worker.work).start()"
    run = harness.guarded(sys.executable, "-c", script, folder=tmp_path, env={"PYTHONPATH": "site-packages"})
    assert re.search(r"called at +free +\S*framework.py:15", run.stderr) and "<string>" not in run.stderr, (
        str(run)
    )


HOT_LINE = """\
import ctypes, sys
sys.path.append("site-packages")
import framework
framework.start()
for turn in range(100):
    framework.free(ctypes.c_uint64(64 if turn >= int(sys.argv[1]) else 0))
"""


@pytest.mark.parametrize("release", RELEASES)
def test_a_line_stays_one_site_when_it_gets_hot(release, tmp_path):
    install_framework(tmp_path)
    for first_fault in (0, 90):
        run = harness.guarded(interpreter(release), "-c", HOT_LINE, first_fault, folder=tmp_path)
        assert run.stderr.count("refused bad-free") == 1, str(run)
    report = harness.bare(harness.COMMAND, "report", "--format", "json", folder=tmp_path)
    assert [site["count"] for site in json.loads(report.stdout)["findings"]] == [110], str(report)


def test_inspect_and_reports_lead_with_the_users_line(tmp_path):
    run = run_script("own", tmp_path)
    check_leads(run.stdout, "allocated", "<module> +train.py:9", "allocate +framework.py:12")
    check_leads(run.stdout, "freed", "release +train.py:7", "free +framework.py:15")

    def report(form):
        return harness.bare(
            harness.COMMAND, "report", "--format", form, harness.LOG_NAME, folder=tmp_path
        ).stdout

    check_leads(report("text"), "allocated", "make +train.py:5", "allocate +framework.py:12")
    assert "no Python frames" in report("text") and "train.py:5" in report("html")
    sites = {bool(site["python"]): site for site in json.loads(report("json"))["findings"]}
    assert places([sites[True]["location"]]) == ["train.py:12"] and sites[False]["location"]["module"]
    assert places(sites[True]["ranges"][0]["made_python"])[-1] == "train.py:5"
    for result in json.loads(report("sarif"))["runs"][0]["results"]:
        assert [one["physicalLocation"]["region"]["startLine"] for one in result["relatedLocations"]] == [
            5,
            7,
        ]
