"""memguard's SIGSEGV handler beside Python's, a JVM's and a debugger."""

import platform
import signal
import sys
from pathlib import Path

import harness
import pytest
from harness import tool

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="accesses are completed only on x86-64"
)

SCRIPT = """
import ctypes, faulthandler, subprocess, sys
if sys.argv[1] == "before":
    faulthandler.enable()
cuda = ctypes.CDLL("libcuda.so.1")
context, device = ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == 0 and cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(device), ctypes.c_size_t(5)) == 0
faulthandler.enable()
subprocess.run(["true"], check=True)
ctypes.memmove(device, b"hello", 5)
print("text=" + ctypes.string_at(device, 5).decode(), flush=True)
ctypes.string_at(8, 5)
"""


def test_faulthandler():
    run = harness.guarded(sys.executable, "-c", SCRIPT, "before")
    assert (run.status, run.facts) == (-signal.SIGSEGV, {"text": "hello"}), str(run)
    assert run.stderr.count("Fatal Python error: Segmentation fault") == 1, str(run)
    assert [finding["call"] for finding in run.findings] == ["store", "load"], str(run)
    assert run.findings[0]["python"][0]["line"] == 12


def test_faulthandler_that_is_enabled_after_the_allocation_ends_the_process():
    run = harness.guarded(sys.executable, "-c", SCRIPT, "after")
    assert (run.status, run.verdicts) == (-signal.SIGSEGV, [("host-access", "refused")]), str(run)
    assert "Fatal Python error" in run.stderr and "had the fault first" in run.stderr, str(run)
    assert run.findings[0]["python"][0]["line"] == 12


def test_jvm(tmp_path):
    compiled = harness.bare(tool("javac"), "-d", tmp_path, Path(__file__).with_name("Faults.java"))
    assert compiled.status == 0, str(compiled)
    run = harness.guarded(tool("java"), "-cp", tmp_path, "Faults", harness.program("host_jni.so"))
    assert (run.status, run.facts) == (0, {"nulls": 1000, "overflowed": 1, "total": 42}), str(run)
    assert set(run.verdicts) == {("host-access", "fixed")}, str(run)


def under_gdb(*program):
    commands = [
        f"set exec-wrapper env LD_PRELOAD={harness.PRELOAD} MEMGUARD_LOG={harness.LOG_NAME}",
        "handle SIGSEGV nostop noprint pass",
        "run",
    ]
    options = [word for command in commands for word in ("-ex", command)]
    return harness.bare(tool("gdb"), "-batch", "-nx", *options, "--args", *program)


def test_gdb():
    run = under_gdb(harness.program("store_through_pointer"))
    assert "the device holds 1 2 3 4 5 6" in run.stdout and "exited normally" in run.stdout, str(run)
    assert set(run.verdicts) == {("host-access", "fixed")}, str(run)


def test_gdb_with_memcpy_and_threads():
    run = under_gdb(harness.program("host_cases"), "small_memcpy", "queued_work", "threads_beside_copies")
    assert run.stdout.count("== passed") == 3 and "exited normally" in run.stdout, str(run)
