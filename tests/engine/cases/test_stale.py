"""stale-registration."""

import errno

import harness
from case_checks import DELIVERED, GATED, CaseTests, Correct, Fault

OLD_BYTES = {"result": 0, "bytes": "wrong"}
LOST = {"result": 0, "bytes": "untouched"}
ACCEPTED = {"result": 0}


def stale(name, call="cuMemcpyHtoD", bare=OLD_BYTES, action="fixed", twin=None, says=(), **details):
    details.update(says=["register_host", "unmapped at", *says], ranges=[("registration", "live")], twin=twin)
    return Fault(name, "stale-registration", action, call, bare, **details)


class TestStaleRegistrations(CaseTests):
    program = "stale_cases"
    faults = [
        stale("upload", twin=DELIVERED, says=["next_frame"]),
        stale("download_of_rows", "cuMemcpy2D", LOST, twin=DELIVERED),
        stale("queued_upload", "cuMemcpyHtoDAsync", guarded=GATED),
        stale("queued_download", "cuMemcpyDtoHAsync"),
        stale("upload_too_large_for_pinned_scratch"),
        stale("download_into_a_larger_frame", "cuMemcpyDtoH", {"result": 1}),
        stale("fixed_mapping", twin=DELIVERED),
        stale("moved_away"),
        stale("moved_onto"),
        stale("shrunk", twin=DELIVERED, racy=True),
        stale("unmaps_in_signal_handlers", count=None, racy=True),
        stale(
            "nothing_in_its_place", bare=ACCEPTED, action="reported", guarded=ACCEPTED, says=["cannot use"]
        ),
        stale(
            "captured_upload", "cuMemcpyHtoDAsync", ACCEPTED, "reported", guarded=ACCEPTED, says=["captured"]
        ),
    ]
    correct = [
        Correct("middle_of_a_trimmed_buffer"),
        Correct("registered_anew"),
        Correct("failed_unmap", {**DELIVERED, "errno": errno.EINVAL}),
    ]

    def test_the_lowest_level_does_not_follow_unmaps(self):
        run = harness.guarded(self.program, "upload", level="copies")
        assert (run.facts["bytes"], run.findings) == ("wrong", []), str(run)
