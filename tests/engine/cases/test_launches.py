"""stale-argument, and the kernel behind a fault."""

import harness
import pytest
from case_checks import CaseTests, Correct, Fault, functions
from case_runner import run_cases

LAUNCHED = {"result": 0}
TWO_POINTERS = "two_pointers(float*, float const*)"
SECOND = "parameter 1 (float const*)"
FAULTS = {
    "fault_after_an_unmap": (700, "load_word", ["was unmapped", "unmap_block", "parameter 0"]),
    "fault_after_a_failed_allocation": (
        700,
        "store_word",
        ["is null", "4 TiB", "out of memory", "failed at"],
    ),
    "fault_on_host_memory": (700, "load_word", ["host memory"]),
    "fault_in_a_graph": (700, "store_word", ["node 1 of a graph", "is null"]),
    "misaligned_store": (716, "store_word", ["not a multiple", "offset 2", "allocate_device"]),
    "trap_alone": (719, "trap_at_once", ["trapped"]),
}


def stale(name, call="cuLaunchKernel", says=("two_pointers", SECOND, "free_device"), **details):
    details.setdefault("ranges", [("plain", "freed")])
    return Fault(name, "stale-argument", "reported", call, LAUNCHED, LAUNCHED, LAUNCHED, says=says, **details)


class TestLaunches(CaseTests):
    program = "launch_cases"
    faults = [
        stale("function"),
        stale("library_kernel"),
        stale("configured", "cuLaunchKernelEx"),
        stale("cooperative", "cuLaunchCooperativeKernel"),
        stale("per_thread_and_packed"),
        stale("in_a_small_struct", says=["small_struct", "parameter 1 (View)", "allocate_device"]),
        stale("without_a_type", says=["triton_poi_fused_add_0", "parameter 0"]),
        stale("unmapped", says=[SECOND, "unmap_block"], ranges=[("mapping", "unmapped")]),
        stale("captured_node", "cuGraphLaunch", ["node 0", SECOND, "instantiated at"]),
        stale("updated_node", "cuGraphLaunch"),
        stale("updated_graph", "cuGraphLaunch"),
    ]
    correct = [
        Correct("leftover_in_a_large_struct", LAUNCHED),
        Correct("number_that_was_an_address", LAUNCHED),
        Correct("padding_in_a_small_struct", LAUNCHED),
        Correct("padding_that_is_the_start_of_a_mapping", LAUNCHED),
        Correct("null_and_one_past_the_end", LAUNCHED),
        Correct("freed_address_is_now_the_hosts", LAUNCHED),
        Correct("module_replaced", LAUNCHED),
    ]
    tested_elsewhere = list(FAULTS)


def test_a_refused_launch_fails_and_the_context_lives():
    names = [fault.name for fault in TestLaunches.faults]
    for run in run_cases(harness.guarded, "launch_cases", names, rules="stale-argument=refuse").values():
        assert (run.status, run.facts["result"], run.verdicts) == (0, 1, [("stale-argument", "refused")]), (
            str(run)
        )


def test_the_record_has_the_kernels_whole_name():
    assert harness.guarded("launch_cases", "function").findings[0]["kernel"] == TWO_POINTERS


def test_the_level_copies_reads_no_argument():
    run = harness.guarded("launch_cases", "function", "captured_node", level="copies")
    assert (run.status, run.findings) == (0, []), str(run)


@pytest.mark.simulator
def test_a_driver_without_layouts_loses_only_the_arguments():
    old = {"CUDASIM_FAIL": "cuFuncGetParamInfo:1+:801,cuKernelGetParamInfo:1+:801"}
    assert harness.guarded("launch_cases", "function", env=old).findings == []
    (finding,) = harness.guarded("launch_cases", "trap_alone", env=old).findings
    assert finding["kernel"] == "trap_at_once"


def fault_of(name):
    run = harness.guarded("launch_cases", name)
    (finding,) = [finding for finding in run.findings if finding["rule"] == "driver-error"]
    return run, finding


@pytest.mark.fatal
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_names_its_kernel_and_launch(name):
    error, kernel, words = FAULTS[name]
    run, finding = fault_of(name)
    assert run.facts["error"] == finding["result"] == error, str(run)
    likely = finding["fault"]["launches"][0]
    assert finding["kernel"].startswith(kernel) and likely["kernel"] == finding["kernel"], str(run)
    assert f"case_{name}" in functions(likely["stack"]) and "launched at" in run.stderr, str(run)
    assert all(word in run.stderr for word in words), str(run)
    has_address = harness.REAL_DRIVER and error != 719
    # The marks may have left one launch already.
    evidence = [] if error == 719 else ["address" if has_address else "arguments"]
    assert finding["fault"]["rests_on"] in ["marks", *evidence] and finding["fault"]["fitting"] == 1, str(run)
    if has_address and "at_fault" in run.facts:
        assert (int(finding["address"], 16), finding["fault"]["access"]) == (
            run.facts["at_fault"],
            "write" if name == "fault_in_a_graph" else "read",
        )
    if name != "fault_after_an_unmap":
        assert all(item["state"] == "live" for item in finding["ranges"]), finding["ranges"]
