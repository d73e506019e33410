"""What each HIP case does on each runtime, bare and guarded."""

from dataclasses import replace

import pytest
from case_checks import ABORTS, DELIVERED, REJECTED, SEGFAULTS, CaseTests, Correct, Fault, assert_facts
from case_runner import case_names
from hip_runtimes import CORRUPT_PEER_PATH, NO_PEER_PATH, program_for

pytestmark = pytest.mark.simulator

CORRUPTS = {"result": 0, "bytes": "wrong"}
MOVES_NOTHING = {"result": 0, "bytes": "untouched"}
ERROR_KEPT = {"result": 0, "unread": 101}
PARTLY_DONE = {"result": 1, "bytes": "wrong"}


def fails(result=1):
    """For a case that notes no bytes worth comparing."""
    return {"result": result}


def fixed(name, rule, call, bare=REJECTED, twin=None, **more):
    return Fault(name, rule, "fixed", call, bare, twin=twin, **more)


def refused(name, rule, call, bare=REJECTED, twin=None, **more):
    return Fault(name, rule, "refused", call, bare, twin=twin, **more)


def rejected(name, rule, call, facts, twin=DELIVERED, **more):
    """The runtime turns it down by itself, and memguard says why."""
    return refused(name, rule, call, facts, twin, guarded=facts, **more)


def unreachable(name, call, bare, env=NO_PEER_PATH, **more):
    return fixed(name, "peer-unreachable", call, bare, env=env, **more)


ON_EVERY_RUNTIME = [
    refused("linear_past_an_allocation", "out-of-bounds", "hipMemcpy", twin=DELIVERED, says=(1000, 1001)),
    refused("rows_past_an_allocation", "out-of-bounds", "hipMemcpy2D", twin=DELIVERED, says=(950,)),
    rejected("null_pointer", "out-of-bounds", "hipMemcpy", fails()),
    rejected("width_above_pitch", "bad-pitch", "hipMemcpy2D", {**REJECTED, "result": 12}, says=(10, 50)),
    refused("inferred_copy_into_freed_memory", "use-after-free", "hipMemcpy", SEGFAULTS, guarded=fails()),
    rejected("free_twice", "bad-free", "hipFree", fails()),
    rejected("unregister_twice", "bad-free", "hipHostUnregister", fails(713)),
    fixed("rows_downloaded_as_an_upload", "wrong-direction", "hipMemcpy2D"),
    refused("rows_with_swapped_pointers", "swapped-arguments", "hipMemcpy2D"),
    refused("host_rows_labelled_device", "wrong-memory", "hipMemcpy2D"),
    fixed("upload_across_registrations", "split-registration", "hipMemcpy", twin=DELIVERED, pieces=2),
    fixed("rows_across_registrations", "split-registration", "hipMemcpy2D"),
    fixed("upload_leaves_its_registration", "split-registration", "hipMemcpy", twin=DELIVERED),
    refused("download_leaves_its_registration", "split-registration", "hipMemcpy"),
    # The stand-ins see the new pages by themselves.
    fixed("upload_from_replaced_pages", "stale-registration", "hipMemcpy", DELIVERED, DELIVERED),
    fixed("overlap_upwards", "overlap", "hipMemcpy", CORRUPTS, DELIVERED),
    fixed("overlapping_rows", "overlap", "hipMemcpy2D", CORRUPTS, DELIVERED),
    fixed("found_by_dlsym", "overlap", "hipMemcpy", CORRUPTS),
]
CORRECT_ON_EVERY_RUNTIME = [
    Correct("slice_height_left_at_zero"),
    Correct("address_used_again"),
    Correct("registered_memory_at_its_device_address"),
    Correct("pinned_rows_labelled_download"),
    Correct("peer_linear", env=NO_PEER_PATH),
    Correct("peer_linear_with_device_numbers", env=NO_PEER_PATH),
]

PAST_IN_DRIVER_FORM = refused(
    "driver_form_past_an_allocation", "out-of-bounds", "hipDrvMemcpy3D", twin=DELIVERED
)
EXTENDED_LAST_ERROR = rejected(
    "bad_pitch_in_the_extended_last_error", "bad-pitch", "hipMemcpy2D", {"result": 12, "last": 12}, None
)
FROM_GET_PROC_ADDRESS = fixed("found_by_get_proc_address", "overlap", "hipMemcpy", CORRUPTS)


def freed(bare):
    return [
        refused("copy_into_freed_memory", "use-after-free", "hipMemcpy", bare, DELIVERED, guarded=fails()),
        refused("copy_after_an_interior_free", "use-after-free", "hipMemcpy", bare, guarded=fails()),
        refused("copy_after_a_reset", "use-after-free", "hipMemcpy", bare, DELIVERED, says=("reset",)),
    ]


def last_error_cases(left_by_repair):
    """A repair is a call that succeeded, so it leaves what such a call would."""
    left = {**DELIVERED, "peeked": left_by_repair, "last": left_by_repair}
    return [
        refused("refusal_then_a_good_call", "out-of-bounds", "hipMemcpy", {}, guarded={"later": "as usual"}),
        fixed("unread_error_then_a_repair", "split-registration", "hipMemcpy", guarded=left),
    ]


def without_peer_path(bare):
    return [
        unreachable("peer_rows", "hipMemcpy2D", bare),
        unreachable("peer_rows_to_this_device", "hipMemcpy2D", bare),
        unreachable("peer_rows_larger_than_the_staging_buffers", "hipMemcpy2D", bare),
        unreachable("peer_slices", "hipMemcpy3D", bare),
        unreachable("peer_rows_on_two_streams", "hipMemcpy2DAsync", bare, count=None),
        unreachable("rows_within_the_other_device", "hipMemcpy2D", bare),
        unreachable("rows_uploaded_to_the_other_device", "hipMemcpy2D", SEGFAULTS),
    ]


def queued_without_peer_path(bare):
    replayed = {**DELIVERED, "before_launch": "untouched"}
    return [
        unreachable("peer_rows_in_stream_order", "hipMemcpy2DAsync", bare),
        unreachable("peer_rows_under_capture", "hipMemcpy2DAsync", bare, guarded=replayed),
    ]


PEER_COPIES = {
    "peer_linear": "hipMemcpyDtoD",
    "peer_linear_with_device_numbers": "hipMemcpyPeer",
    "peer_linear_larger_than_the_staging_buffers": "hipMemcpy",
    "peer_rows": "hipMemcpy2D",
    "peer_slices": "hipMemcpy3D",
    "peer_rows_in_stream_order": "hipMemcpy2DAsync",
    "peer_rows_under_capture": "hipMemcpy2DAsync",
}
STAGED_ON_REQUEST = {**CORRUPT_PEER_PATH, "MEMGUARD_PEER": "stage"}

WAYS_TO_ORDER = "a_stream_wait an_event_wait a_device_wait a_free polling a_callback".split()

ON_AMDS_RUNTIMES = [
    *ON_EVERY_RUNTIME,
    *freed(SEGFAULTS),
    *last_error_cases(0),
    refused("fill_rows_past_an_allocation", "out-of-bounds", "hipMemset2D", CORRUPTS, DELIVERED),
    refused("mislabelled_upload_after_a_launch", "swapped-arguments", "hipMemcpy2D"),
    fixed("mislabelled_upload_before_a_launch", "wrong-direction", "hipMemcpy2D"),
    refused(
        "graph_launched_after_a_free",
        "use-after-free",
        "hipGraphLaunch",
        SEGFAULTS,
        DELIVERED,
        guarded=fails(),
    ),
    fixed("overlap_under_capture", "overlap", "hipMemcpyAsync", CORRUPTS),
    fixed("read_before_the_other_stream_has_written", "stream-race", "hipMemcpyAsync", CORRUPTS, DELIVERED),
    fixed("read_after_the_default_stream", "stream-race", "hipMemcpyAsync", CORRUPTS, DELIVERED),
    fixed(
        "result_of_a_collective_read_too_early",
        "stream-race",
        "hipMemcpyAsync",
        DELIVERED,
        says=["ncclAllReduce"],
    ),
    Fault("pinned_source_reused", "host-race", "reported", "hipStreamSynchronize", CORRUPTS, CORRUPTS),
    refused(
        "collective_past_an_allocation",
        "out-of-bounds",
        "ncclAllReduce",
        ERROR_KEPT,
        ERROR_KEPT,
        guarded={**ERROR_KEPT, "result": 4},
    ),
    Fault("linear_copy_of_padded_rows", "pitch-ignored", "reported", "hipMemcpy", CORRUPTS, CORRUPTS),
    unreachable("fill_on_the_other_device", "hipMemset", SEGFAULTS),
    *(unreachable(name, call, CORRUPTS, STAGED_ON_REQUEST) for name, call in PEER_COPIES.items()),
]
CORRECT_ON_AMDS_RUNTIMES = [
    *CORRECT_ON_EVERY_RUNTIME,
    Correct("pitch_left_at_zero"),
    Correct("download_labelled_upload"),
    Correct("upload_labelled_download"),
    Correct("every_allocator"),
    *(Correct(f"ordered_by_{way}") for way in WAYS_TO_ORDER),
    Correct("peer_linear_larger_than_the_staging_buffers", env=NO_PEER_PATH),
    *map(Correct, PEER_COPIES),
    Correct("rows_uploaded_to_the_other_device"),
    Correct("rows_within_the_other_device"),
    Correct("fill_on_the_other_device"),
]

OVER_MAPPINGS = [
    fixed("rows_across_adjacent_mappings", "sparse-span", "hipMemcpy2D", twin=DELIVERED, pieces=4),
    fixed("row_that_straddles_two_mappings", "sparse-span", "hipMemcpy2D", pieces=3),
    fixed("rows_around_a_hole", "sparse-span", "hipMemcpy2D", pieces=3),
    fixed("holes_on_both_sides", "sparse-span", "hipMemcpy2D", pieces=3),
    fixed("base_pointer_in_a_hole", "sparse-span", "hipMemcpyParam2D", pieces=1),
    fixed("slices_around_a_hole", "sparse-span", "hipMemcpy3D", pieces=2),
    fixed("slices_around_a_hole_in_driver_form", "sparse-span", "hipDrvMemcpy3D", pieces=2),
    fixed("a_million_one_byte_rows", "sparse-span", "hipMemcpy2D", pieces=2),
    fixed("sparse_rows_on_the_per_thread_stream", "sparse-span", "hipMemcpy2D"),
    fixed("sparse_rows_in_stream_order", "sparse-span", "hipMemcpy2DAsync", PARTLY_DONE),
    fixed("sparse_rows_under_capture", "sparse-span", "hipMemcpy2DAsync", SEGFAULTS),
    fixed("fill_across_adjacent_mappings", "sparse-span", "hipMemsetD32", pieces=2),
    fixed("fill_rows_around_a_hole", "sparse-span", "hipMemset2D", pieces=2),
    fixed("fill_rows_under_capture", "sparse-span", "hipMemset2DAsync", pieces=2),
    refused("fill_rows_into_a_hole", "unmapped", "hipMemset2D", ABORTS),
    refused("linear_into_a_hole", "unmapped", "hipMemcpy", ABORTS, DELIVERED),
    refused("linear_past_the_reservation", "out-of-bounds", "hipMemcpy", ABORTS),
    refused("inferred_copy_from_a_hole", "unmapped", "hipMemcpy", SEGFAULTS),
    refused("row_in_a_hole", "unmapped", "hipMemcpy2D"),
    refused("mapping_without_access", "no-access", "hipMemcpy", ABORTS, guarded=fails()),
    refused("write_to_read_only_mapping", "no-access", "hipMemcpy", ABORTS, DELIVERED),
    refused("unmap_twice", "bad-mapping", "hipMemUnmap", SEGFAULTS, DELIVERED, guarded=fails()),
    refused(
        "free_a_reservation_twice", "bad-free", "hipMemAddressFree", SEGFAULTS, DELIVERED, guarded=fails()
    ),
    refused("fill_a_mapping_of_the_other_device", "no-access", "hipMemset", ABORTS, DELIVERED),
    rejected("export_a_mapping", "bad-mapping", "hipIpcGetMemHandle", fails(), None),
    unreachable("linear_between_local_mappings", "hipMemcpy", ABORTS, {}, twin=DELIVERED),
    unreachable("rows_between_local_mappings", "hipMemcpy2D", ABORTS, {}),
]


class HipCaseTests(CaseTests):
    runtime = ""
    tested_elsewhere = [
        name + twin
        for name in ("every_form", "release_twice", "fault_of_a_stub", "fault_of_a_module_function")
        for twin in ("", ".twin")
    ]

    @pytest.fixture(autouse=True)
    def built(self):
        self.program = program_for("hip_cases", self.runtime)

    def test_report(self, fault, outcome):
        if "signal" not in fault.bare:
            return super().test_report(fault, outcome)
        # How far the case gets before the runtime dies differs from run to run.
        run = outcome(fault, "report")
        assert_facts(run, fault.bare)
        assert run.verdicts[:1] == [(fault.rule, "reported")], str(run)

    def test_every_case_is_in_the_table(self):
        """One program serves all runtimes, so one table for any of them will do."""
        tables = HipCaseTests.__subclasses__()
        listed = {case.name for table in tables for case in [*table.faults, *table.correct_cases()]}
        assert set(case_names(self.program)) == listed | set(self.tested_elsewhere)


class TestRocm6(HipCaseTests):
    runtime = "rocm6"
    faults = [
        *ON_AMDS_RUNTIMES,
        *OVER_MAPPINGS,
        fixed("graph_before_its_input", "stream-race", "hipGraphLaunch", CORRUPTS, DELIVERED),
        fixed("unmap_under_a_copy", "ended-in-use", "hipMemUnmap", ABORTS, DELIVERED),
        fixed(
            "read_after_a_plain_fill",
            "stream-race",
            "hipMemcpyAsync",
            CORRUPTS,
            DELIVERED,
            says=["hipMemset"],
        ),
        fixed(
            "read_after_a_plain_copy_within_the_device", "stream-race", "hipMemcpyAsync", CORRUPTS, DELIVERED
        ),
        EXTENDED_LAST_ERROR,
        refused(
            "memory_that_only_hsa_knows",
            "out-of-bounds",
            "hipMemcpy",
            says=(1000, 1001),
            ranges=[("plain", "live")],
        ),
        fixed(
            "overlap_on_the_legacy_handle_of_a_per_thread_call",
            "overlap",
            "hipMemcpyAsync",
            CORRUPTS,
            guarded={**DELIVERED, "before_launch": "right"},
        ),
        fixed(
            "overlap_in_a_graph_that_ends",
            "overlap",
            "hipMemcpyAsync",
            CORRUPTS,
            guarded={**DELIVERED, "given_back_early": 0, "given_back": 1},
        ),
        *without_peer_path(MOVES_NOTHING),
        *queued_without_peer_path(CORRUPTS),
        PAST_IN_DRIVER_FORM,
        FROM_GET_PROC_ADDRESS,
    ]
    correct = [
        Correct("ordered_by_the_end_of_the_stream"),  # ROCm 5.2 hangs in it
        *CORRECT_ON_AMDS_RUNTIMES,
        Correct("linear_across_adjacent_mappings"),
        Correct("fill_rows_across_adjacent_mappings"),
        Correct("remapped_block"),
        Correct("captured_fill_before_its_rights"),
        Correct("memory_that_a_graph_owns"),
    ]


class TestRocm5(HipCaseTests):
    runtime = "rocm5"
    faults = [
        *ON_AMDS_RUNTIMES,
        *without_peer_path(SEGFAULTS),
        *queued_without_peer_path(SEGFAULTS),
        replace(PAST_IN_DRIVER_FORM, bare={"result": 0}),
    ]
    correct = CORRECT_ON_AMDS_RUNTIMES


class TestFakeRocm7(HipCaseTests):
    runtime = "fake"
    faults = [
        *ON_EVERY_RUNTIME,
        *freed(fails()),
        *last_error_cases(101),
        EXTENDED_LAST_ERROR,
        *without_peer_path(SEGFAULTS),
        PAST_IN_DRIVER_FORM,
        FROM_GET_PROC_ADDRESS,
        fixed("found_by_get_driver_entry_point", "overlap", "hipMemcpy", CORRUPTS),
        fixed("download_labelled_upload", "wrong-direction", "hipMemcpy"),
        refused("upload_labelled_download", "swapped-arguments", "hipMemcpy"),
        refused("mislabelled_upload_after_a_kernel", "swapped-arguments", "hipMemcpy"),
        refused(
            "batch_past_an_allocation",
            "out-of-bounds",
            "hipMemcpyBatchAsync",
            PARTLY_DONE,
            DELIVERED,
            guarded={**REJECTED, "failed": 1},
        ),
        fixed("batch_with_an_overlap", "overlap", "hipMemcpyBatchAsync", CORRUPTS),
        fixed("batch_across_registrations", "split-registration", "hipMemcpyBatchAsync", PARTLY_DONE),
        unreachable("batch_of_slices_between_devices", "hipMemcpy3DBatchAsync", SEGFAULTS, twin=DELIVERED),
        unreachable("slices_with_device_numbers", "hipMemcpy3DPeer", SEGFAULTS),
        rejected("array_source_pitch_of_zero", "bad-pitch", "hipMemcpy2DToArray", fails(12)),
        rejected("array_read_past_an_allocation", "out-of-bounds", "hipMemcpy2DFromArray", fails()),
        fixed("array_filled_across_registrations", "split-registration", "hipMemcpy2DToArray"),
        refused(
            "symbol_read_into_freed_memory",
            "use-after-free",
            "hipMemcpyFromSymbol",
            SEGFAULTS,
            DELIVERED,
            guarded=fails(),
        ),
        fixed("symbol_written_across_registrations", "split-registration", "hipMemcpyToSymbol"),
    ]
    correct = CORRECT_ON_EVERY_RUNTIME


class TestFakeOf2020(HipCaseTests):
    runtime = "fake"
    faults = [
        unreachable(name, PEER_COPIES[name], SEGFAULTS, {"FAKE_HIP": "2020"})
        for name in PEER_COPIES
        if name.startswith("peer_linear")
    ]
    correct = [Correct("download_labelled_upload", env={"FAKE_HIP": "2020"})]
