"""Correct programs that look faulty, and the faults next to them."""

from case_checks import DELIVERED, REJECTED, CaseTests, Correct, Fault

FILL = "cuMemsetD2D8Async"
ONE_NODE = {**DELIVERED, "nodes": 1}
IN_TWO_NODES = {**DELIVERED, "nodes": 2}
FAILS = {"result": 1}


class TestUnusualPrograms(CaseTests):
    program = "unusual_cases"
    faults = [
        Fault(
            "captured_fill_with_a_gap",
            "sparse-span",
            "fixed",
            FILL,
            guarded=IN_TWO_NODES,
            twin=ONE_NODE,
            pieces=2,
        ),
        Fault(
            "captured_fill_whose_rows_come_late_and_gap_never",
            "sparse-span",
            "fixed",
            FILL,
            guarded=IN_TWO_NODES,
            twin=None,
        ),
        Fault("sparse_fill_between_nodes_in_an_update", "sparse-span", "fixed", FILL, twin=None, count=None),
        Fault(
            "unregister_inside",
            "bad-free",
            "refused",
            "cuMemHostUnregister",
            {"failed": 1},
            {"failed": 1},
            {"failed": 0},
            says=[4096],
        ),
        Fault("counter_reset_with_swapped_pointers", "swapped-arguments", "refused", "cuMemcpyHtoD"),
        Fault("flag_set_with_swapped_pointers", "swapped-arguments", "refused", "cuMemcpyHtoD", twin=None),
        Fault(
            "nine_blank_bytes_with_a_wrong_label",
            "wrong-direction",
            "fixed",
            "cuMemcpyHtoD",
            REJECTED,
            twin=None,
        ),
        Fault(
            "download_after_a_queued_free",
            "use-after-free",
            "refused",
            "cuMemcpyDtoH",
            FAILS,
            FAILS,
            {"result": 0},
        ),
    ]
    correct = [
        Correct("captured_fill_before_its_mapping", ONE_NODE),
        Correct("captured_fill_before_its_rights", ONE_NODE),
        Correct("write_only_page"),
        Correct("page_from_a_signal_handler"),
        Correct("page_from_userfaultfd"),
        Correct("secret_page"),
        Correct("sandbox_that_kills_for_probes"),
        Correct("allocation_on_a_fiber", {"result": 0}),
        Correct("unregister_just_in_case", {"failed": 3}),
        Correct("packed_copy_where_a_padded_image_was", {"result": 0, "same_address": 1}),
        Correct("host_pool_under_a_write_barrier", {"read": 7}),
        Correct("host_mapping_is_the_programs_to_open", {"faulted": 1}),
    ]
