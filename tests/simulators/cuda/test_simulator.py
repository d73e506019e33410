"""What only the simulator does: its switches, its lazy queues and its cheap memory."""

import re
import sys
import textwrap

import harness
import pytest

pytestmark = pytest.mark.simulator

PRELUDE = """
from ctypes import *
cuda = CDLL("libcuda.so.1")

def call(name, *args):
    return getattr(cuda, name)(*(c_uint64(a) if isinstance(a, int) else a for a in args))

def make(name, *args):
    out = c_uint64()
    assert call(name, byref(out), *args) == 0, name
    return out.value

def use_device(device):
    context = make("cuDevicePrimaryCtxRetain", device)
    call("cuCtxSetCurrent", context)
    return context

def upload(data):
    address = make("cuMemAlloc_v2", len(data))
    assert call("cuMemcpyHtoD_v2", address, data, len(data)) == 0
    return address

def download(address, size):
    out = create_string_buffer(size)
    assert call("cuMemcpyDtoH_v2", out, address, size) == 0
    return out.raw

call("cuInit", 0)
context = use_device(0)
"""


def run(script, **switches):
    env = {f"CUDASIM_{name.upper()}": value for name, value in switches.items()}
    return harness.bare(sys.executable, "-S", "-c", PRELUDE + textwrap.dedent(script), env=env)


def printed(script, **switches):
    result = run(script, **switches)
    assert result.status == 0, str(result)
    return result.stdout.split()


def test_work_runs_only_when_it_is_waited_for():
    script = """
        one, other = make("cuStreamCreate", 1), make("cuStreamCreate", 1)
        out = make("cuMemAllocHost_v2", 1)
        call("cuMemcpyDtoHAsync_v2", out, upload(b"7"), 1, one)
        call("cuStreamSynchronize", other)
        for _ in range(2):
            print(call("cuStreamQuery", one), string_at(out, 1)[0])
    """
    assert printed(script) == ["600", "0", "0", str(ord("7"))]


def test_a_missing_wait_between_streams_shows():
    script = """
        writer, reader = make("cuStreamCreate", 1), make("cuStreamCreate", 1)
        source, result = upload(b"a"), upload(b"-")
        call("cuMemsetD8Async", source, ord("b"), 1, writer)
        call("cuMemcpyDtoDAsync_v2", result, source, 1, reader)
        call("cuCtxSynchronize")
        print((download(source, 1) + download(result, 1)).decode())
    """
    assert printed(script) == ["ba"]


@pytest.mark.parametrize(
    ("version", "expected"), [("12.4", "12040 0 0"), ("12080", "12080 1 0"), ("", "13020 1 1")]
)
def test_an_older_driver_hides_newer_entry_points(version, expected):
    script = """
        print(make("cuDriverGetVersion"))
        for name in b"cuMemcpyBatchAsync", b"cuMemcpyWithAttributesAsync":
            found = c_uint64()
            call("cuGetProcAddress_v2", name, byref(found), make("cuDriverGetVersion"), 0, None)
            print(int(found.value != 0))
    """
    assert printed(script, driver_version=version) == expected.split()


@pytest.mark.parametrize(
    ("version", "expected"), [("12.2", "0 0 0 0"), ("12.3", "1 1 0 0"), ("12.4", "1 1 1 1")]
)
def test_an_older_driver_gives_no_parameter_layout(version, expected):
    script = """
        for name in b"cuFuncGetName", b"cuKernelGetName", b"cuFuncGetParamInfo", b"cuKernelGetParamInfo":
            found = c_uint64()
            call("cuGetProcAddress_v2", name, byref(found), make("cuDriverGetVersion"), 0, None)
            print(int(found.value != 0))
    """
    assert printed(script, driver_version=version) == expected.split()


@pytest.mark.parametrize(
    ("peer", "expected"), [("ok", "1 0 True"), ("none", "0 217 True"), ("corrupt", "1 0 False")]
)
def test_peer_paths(peer, expected):
    script = """
        near = upload(b"data")
        use_device(1)
        far = upload(b"....")
        print(make("cuDeviceCanAccessPeer", 1, 0), call("cuCtxEnablePeerAccess", context, 0))
        assert call("cuMemcpyDtoD_v2", far, near, 4) == 0
        print(download(far, 4) == b"data")
    """
    assert printed(script, peer=peer) == expected.split()


@pytest.mark.parametrize(
    ("fail", "expected"),
    [
        ("cuMemsetD8:2:2", "0 2 0 a.a"),
        ("cuMemsetD8_v2:2+:999", "0 999 999 a.."),
        ("cuMemset*:1:1,cuMemsetD8:3:2", "1 0 2 .a."),
    ],
)
def test_an_injected_failure_moves_no_byte(fail, expected):
    script = """
        block = upload(b"...")
        print(*(call("cuMemsetD8_v2", block + i, ord("a"), 1) for i in range(3)), download(block, 3).decode())
    """
    assert printed(script, fail=fail) == expected.split()


def test_trace_names_the_variant_the_stream_and_the_geometry(tmp_path):
    trace = tmp_path / "trace"
    (block,) = printed(
        'b = upload(b"." * 64); print(hex(b)); call("cuMemsetD2D16Async_ptsz", b, 32, 7, 4, 3, 0)',
        trace=trace,
    )
    assert trace.read_text().splitlines()[-1] == (
        f"cuMemsetD2D16Async_ptsz stream=per-thread dst={block} dst_pitch=32 "
        "width=8 height=3 depth=1 value=0x7 result=1"
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("peer", "off"),
        ("fail", "cuInit:2"),
        ("driver_version", "new"),
        ("trace", "missing/trace"),
        ("queue_length", "0"),
    ],
)
def test_a_bad_switch_stops_the_program(name, value):
    result = run("", **{name: value})
    assert result.status == 2
    assert f"CUDASIM_{name.upper()} is '{value}'" in result.stderr


def test_a_large_pageable_upload_returns_before_it_lands():
    script = """
        apart, out = make("cuStreamCreate", 1), make("cuMemAllocHost_v2", 1)
        block = upload(b"7" * (1 << 20))
        call("cuMemcpyDtoHAsync_v2", out, block, 1, apart)
        call("cuStreamSynchronize", apart)
        print(string_at(out, 1)[0], download(block, 1)[0])
    """
    assert printed(script) == ["0", str(ord("7"))]


@pytest.mark.parametrize(
    "body",
    [
        "add.f32 a, a, b;",
        "div.u32 a, a, b;",
        "ld.shared.u32 b, [a];",
        "ld.global.v2.u32 {a, b}, [a];",
        "mov.u32 a, %tid.y;",
    ],
)
def test_a_kernel_that_it_cannot_run_does_not_load(body):
    script = f"""
        ptx = b".version 7.0 .entry k(.param .u64 p) {{ .reg .b64 a, b; {body} ret; }}"
        print(call("cuModuleLoadData", byref(c_uint64()), ptx))
    """
    assert printed(script) == ["221"]


def test_a_launch_into_a_full_queue_holds_up_other_calls_on_its_stream():
    script = """
        import threading, time
        stream, gate = make("cuStreamCreate", 1), make("cuMemAllocHost_v2", 4)
        module = make("cuModuleLoadData", b".version 7.0 .entry k() { ret; }")
        launch = ("cuLaunchKernel", make("cuModuleGetFunction", module, b"k"), *[1] * 6, 0, stream, 0, 0)
        call("cuStreamWaitValue32_v2", stream, gate, 1, 0)
        print(call(*launch), call("cuStreamQuery", stream))
        launcher = threading.Thread(target=call, args=launch)
        launcher.start()
        def query_for_ever():
            while call("cuStreamQuery", stream) == 600:
                answers.append(600)
        answers, seen = [], None
        threading.Thread(target=query_for_ever).start()
        while seen != len(answers):
            seen = len(answers)
            time.sleep(0.2)
        print(launcher.is_alive())
        memset(gate, 1, 1)
    """
    assert printed(script, queue_length="2") == ["0", "600", "True"]


@pytest.mark.parametrize(("early", "blocking", "expected"), [("", 1, "7"), ("1", 1, "-"), ("1", 0, "7")])
def test_an_upload_that_only_the_legacy_rule_holds_back_may_read_early(early, blocking, expected):
    script = f"""
        source, result, staging = upload(b"7"), upload(b"."), make("cuMemAllocHost_v2", 1)
        memset(staging, ord("-"), 1)
        call("cuMemcpyDtoHAsync_v2", staging, source, 1, make("cuStreamCreate", 0) if {blocking} else 0)
        call("cuMemcpyHtoDAsync_v2", result, staging, 1, 0)
        print(download(result, 1).decode())
    """
    assert printed(script, early_reads=early) == [expected]


@pytest.mark.parametrize(("in_graphics", "expected"), [(1, "0 0 0 ."), (0, "801 0 1 7")])
def test_work_that_is_captured_for_a_graphics_queue_does_not_run(in_graphics, expected):
    script = f"""
        make("cuCtxCreate_v4", (c_uint64 * 3)(0, 0, {in_graphics}), 0, 0)
        stream, block, commands = make("cuStreamCreate", 1), upload(b"."), (c_uint64 * 2)(1, 1)
        print(call("cuStreamBeginCaptureToCig", stream, byref(pointer(commands))))
        print(call("cuMemsetD8Async", block, ord("7"), 1, stream), call("cuStreamEndCaptureToCig", stream))
        call("cuCtxSynchronize")
        print(download(block, 1).decode())
    """
    assert printed(script) == expected.split()


def test_a_forked_child_has_no_driver():
    script = """
        import os
        if os.fork() == 0:
            os._exit(call("cuMemAlloc_v2", byref(c_uint64()), 1))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert printed(script) == ["3"]


def test_memory_costs_only_what_is_written():
    script = """
        make("cuMemAddressReserve", 1 << 42, 0, 0, 0)
        for _ in range(32):
            call("cuMemsetD8_v2", make("cuMemAlloc_v2", 1 << 30), 1, 1)
        for _ in range(50_000):
            make("cuMemAlloc_v2", 4096)
        print(open("/proc/self/status").read())
    """
    kilobytes = re.search(r"VmRSS: (\d+)", " ".join(printed(script)))[1]
    assert int(kilobytes) < 200_000
