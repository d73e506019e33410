"""Every way of reaching the driver leads through memguard, and nothing else is disturbed."""

import re

import harness
import pytest
from case_checks import DELIVERED, GATED, CaseTests, Correct, Fault
from case_runner import run_cases

ROUTES = ["by_plugin", "by_dlsym", "by_old_resolver", "by_new_resolver", "by_resolved_resolver"]
COLUMN = {"result": 0, "digits": 9249}
ABSENT = dict.fromkeys(["cuMemcpy2D_v2", "cuGetProcAddress_v2", "hipMemcpy", "cublasScopy_v2"], "absent")


def sparse(name, call, bare, guarded):
    return Fault(name, "sparse-span", "fixed", call, bare=bare, guarded=guarded, twin=None)


class TestLoading(CaseTests):
    program = "loader_cases"
    faults = [sparse(route, "cuMemcpy2D", {"result": 1, "digits": 9999}, COLUMN) for route in ROUTES]
    correct = [
        Correct("other_lookups_keep_their_caller", {"own_scope": 1, "next": 1}),
        Correct("unknown_names", {"by_dlsym": "absent"}),
        Correct("old_abi_is_left_alone", {"owner": "driver"}),
    ]
    tested_elsewhere = ["absent_libraries"]


class TestDefaultStreams(CaseTests):
    program = "stream_cases"
    passed = {**GATED, "last_row": "arrived"}
    faults = [
        sparse("linked_ptsz", "cuMemcpy2DAsync", {"result": 1}, DELIVERED),
        sparse("dlsym_ptsz", "cuMemcpy2DAsync", {"result": 1}, DELIVERED),
        sparse("resolved_ptsz", "cuMemcpy2DAsync", {"result": 1}, DELIVERED),
        sparse("linked_ptds", "cuMemcpy2D", {"result": 1}, passed),
        sparse("resolved_ptds", "cuMemcpy2D", {"result": 1}, passed),
        sparse("resolved_legacy", "cuMemcpy2DAsync", {"result": 1}, GATED),
    ]


@pytest.mark.simulator
@pytest.mark.parametrize("version", ["12.0", "12.4", "12.8", "13.0"])
@pytest.mark.parametrize("route", ROUTES)
def test_each_route_alone_on_each_driver_version(route, version):
    run = harness.guarded("loader_cases", route, env={"CUDASIM_DRIVER_VERSION": version})
    assert (run.status, run.facts, run.verdicts) == (0, COLUMN, [("sparse-span", "fixed")]), str(run)


@pytest.mark.simulator
def test_repairs_need_nothing_that_a_cuda_12_driver_lacks():
    for program, name in [
        ("overlap_cases", "captured"),
        ("overlap_cases", "queued"),
        ("peer_cases", "mapped_rows"),
    ]:
        run = run_cases(harness.guarded, program, [name], env={"CUDASIM_DRIVER_VERSION": "12.0"})[name]
        assert (run.status, run.facts["result"], run.facts["bytes"]) == (0, 0, "right"), str(run)


@pytest.mark.parametrize("launch", [harness.bare, harness.guarded])
def test_wrapped_names_are_absent_with_their_library(launch):
    assert launch("loader_cases", "absent_libraries").facts == ABSENT


@pytest.mark.parametrize("command", [["/bin/sh", "-c", "/bin/true"], ["sparse_cases", "--list"]])
def test_a_process_that_uses_no_gpu_leaves_no_file_and_says_nothing(command, tmp_path):
    run = harness.guarded(*command, folder=tmp_path, verbosity="summary")
    assert (run.status, run.stderr, list(tmp_path.iterdir())) == (0, "", [])


def test_a_process_that_uses_no_gpu_gains_no_thread_handler_descriptor_or_segment():
    def traits(launch):
        text = launch("/bin/cat", "/proc/self/status", "/proc/self/maps").stdout
        return re.findall(r"^(?:Threads|SigCgt):.*|/dev/shm\S*", text, re.MULTILINE), launch(
            "/bin/ls", "/proc/self/fd"
        ).stdout

    assert traits(harness.guarded) == traits(harness.bare)
