"""bad-pitch, bad-free, bad-mapping and driver-error."""

import harness
import pytest
from case_checks import DELIVERED, REJECTED, CaseTests, Correct, Fault

MIB = 1 << 20
INVALID = {"result": 1}
NOT_SUPPORTED = {"result": 801}
FAILED = {"failed": 1}
SUCCEEDS = {"result": 0}


def explained(rule):
    def fault(name, call, *says, facts=INVALID, twin=SUCCEEDS, **details):
        return Fault(name, rule, "refused", call, bare=facts, guarded=facts, twin=twin, says=says, **details)

    return fault


bad_pitch, bad_free, bad_mapping, driver_error = map(
    explained, ["bad-pitch", "bad-free", "bad-mapping", "driver-error"]
)


class TestExplanations(CaseTests):
    program = "explained_cases"
    faults = [
        bad_pitch("frames_with_a_short_pitch", "cuMemcpy2D", 640, 160, count=100),
        bad_pitch(
            "offset_and_width_above_pitch", "cuMemcpy2D", 213, 300, 512, facts=REJECTED, twin=DELIVERED
        ),
        bad_pitch("rows_above_slice_height", "cuMemcpy3D", 13, 17, facts=REJECTED, twin=DELIVERED),
        bad_free(
            "double_free",
            "cuMemFree",
            3000,
            "at_allocation",
            "allocate_device",
            "free_device",
            ranges=[("plain", "freed")],
        ),
        bad_free("interior_free", "cuMemFree", 3000, 700, "allocate_device", ranges=[("plain", "live")]),
        bad_free(
            "host_free_of_device_memory", "cuMemFreeHost", "allocate_device", ranges=[("plain", "live")]
        ),
        bad_free("plain_free_of_a_mapping", "cuMemFree", "cuMemUnmap", "map_block", twin=None),
        bad_free(
            "double_unregister", "cuMemHostUnregister", "unregister_host", facts=FAILED, twin={"failed": 0}
        ),
        bad_free(
            "double_unmap_and_release", "cuMemRelease", "release_handle", "case_double_unmap_and_release"
        ),
        bad_free("free_of_a_mapped_reservation", "cuMemAddressFree", "at_reservation", "map_whole"),
        bad_mapping("map_over_a_mapping", "cuMemMap", "map_block", ranges=[("mapping", "live")]),
        bad_mapping("map_with_an_offset", "cuMemMap", "offset", 2 * MIB, facts=NOT_SUPPORTED, twin=None),
        bad_mapping(
            "map_part_of_a_handle",
            "cuMemMap",
            2 * MIB,
            4 * MIB,
            "create_handle",
            facts=NOT_SUPPORTED,
            twin=None,
        ),
        bad_mapping(
            "map_after_ignored_out_of_memory",
            "cuMemMap",
            "cuMemCreate",
            "create_too_much",
            facts=FAILED,
            twin=None,
        ),
        bad_mapping("access_over_a_hole", "cuMemSetAccess", "at_hole", 6 * MIB),
        bad_mapping("unmap_half_a_mapping", "cuMemUnmap", 2 * MIB, 4 * MIB, "map_whole"),
        bad_mapping("ipc_export_of_a_mapping", "cuIpcGetMemHandle", "cuMemExportToShareableHandle"),
        bad_mapping("ipc_export_of_freed_memory", "cuIpcGetMemHandle", "was freed", "free_device"),
        driver_error(
            "misaligned_fill",
            "cuMemsetD32",
            "at_target",
            "allocate_device",
            facts=REJECTED,
            twin=DELIVERED,
            ranges=[("plain", "live")],
        ),
    ]
    correct = [
        Correct("unmap_of_mappings_and_holes", SUCCEEDS),
        Correct("ipc_export_as_a_question", INVALID),
        Correct("free_of_null", SUCCEEDS),
        Correct("pitch_0_means_dense_rows"),
        Correct("handled_out_of_memory", {"result": 2}),
    ]
    tested_elsewhere = ["kernel_fault_after_unmap"]

    @pytest.mark.parametrize("under_run", [False, True])
    @pytest.mark.parametrize(
        ("case", "loses_data"),
        [("ipc_export_of_a_mapping", False), ("double_free", False), ("misaligned_fill", True)],
    )
    def test_only_a_call_that_moves_data_casts_doubt_on_the_results(self, case, loses_data, under_run):
        if under_run:
            run = harness.bare(harness.COMMAND, "run", "--", harness.program(self.program), case)
        else:
            run = harness.guarded(self.program, case)
        assert run.status == 0 and [action for _, action in run.verdicts] == ["refused"], str(run)
        assert ("results may be wrong" in run.stderr) == loses_data, str(run)
