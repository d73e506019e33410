"""What a kernel's name and parameters say of its arguments, and what they do not."""

import harness
from case_checks import CaseTests, Correct, functions, race

COPY, LAUNCH = "cuMemcpyDtoDAsync", "cuLaunchKernel"
IN_ORDER = {"result": 0, "overtook": 0}


def by_order(name, call, *says):
    return race(name, call, *says, bare={"result": 0, "overtook": 1}, guarded=IN_ORDER, twin=IN_ORDER)


class TestRoles(CaseTests):
    program = "role_cases"
    faults = [
        race("copy_after_a_dense_write", COPY, "fill"),
        race("fill_after_a_dense_write", "cuMemsetD8Async"),
        by_order("dense_kernels_on_one_tensor", LAUNCH, "add"),
        by_order("one_kernel_sets_the_same_bytes", LAUNCH, "fill"),
        by_order("dense_read_after_an_upload_into_the_middle", LAUNCH, "cuMemcpyHtoDAsync"),
        by_order("upload_into_the_middle_after_a_dense_read", "cuMemcpyHtoDAsync"),
        race("copy_after_a_foreach_step", COPY),
        by_order("kernel_after_a_foreach_step", LAUNCH),
        race("copy_after_the_first_use_of_a_block", COPY, "store_word", certain=False),
        race("pointer_to_the_row_that_is_written", LAUNCH, "store_word", certain=False),
    ]
    correct = [
        Correct("copy_beside_a_later_use_of_a_block"),
        Correct("one_kernel_fills_a_new_block_from_two_streams"),
        Correct("two_readers_of_a_new_block"),
        Correct("first_page_written_beside_a_kernel"),
        Correct("unused_slots_of_a_foreach_kernel"),
        Correct("structs_with_a_buffer_that_is_written"),
        Correct("known_name_with_another_layout"),
        Correct("sliding_window", {"result": 0, "waits": 0}),
    ]


def test_the_record_has_a_dense_kernels_role_and_extent():
    run = harness.guarded("role_cases", "dense_kernels_on_one_tensor")
    (finding,) = run.findings
    earlier, later = finding["race"]["earlier"], finding["race"]["later"]
    assert [(side["use"], side["size"]) for side in (earlier, later)] == [("write", 2048), ("read", 2048)]
    assert int(later["address"], 16) - int(earlier["address"], 16) == 2044
    assert "FillFunctor" in earlier["kernel"] and "CUDAFunctorOnSelf_add" in finding["kernel"]
    assert "TorchKernels::fill" in functions(earlier["stack"])
    assert "vectorized_elementwise_kernel" not in "\n".join(finding["message"]), str(run)


def test_a_trace_at_deep_holds_known_kernels_to_their_rows():
    run = harness.guarded("role_cases", "dense_kernels_on_one_tensor.twin", level="deep", verbosity="trace")
    told = [line for line in run.stderr.splitlines() if line.startswith("memguard: trace known kernel ")]
    assert run.findings == [] and [line.rpartition(": ")[2] for line in told] == ["keeps to its row"] * 2, (
        str(run)
    )
