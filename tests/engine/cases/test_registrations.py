"""split-registration."""

from case_checks import GATED, CaseTests, Correct, Fault

KIB = 1024


def split(name, call="cuMemcpyHtoD", action="fixed", **details):
    details["says"] = ["register_host", *details.get("says", [])]
    return Fault(name, "split-registration", action, call, ranges=[("registration", "live")], **details)


class TestRegistrations(CaseTests):
    program = "registration_cases"
    faults = [
        split("upload_across_two", says=[128 * KIB, 1024 * KIB], pieces=2),
        split("download_across_five", "cuMemcpyDtoH", pieces=5),
        split("upload_with_a_pageable_tail", says=[16 * KIB, 4 * KIB], pieces=2),
        split("upload_with_a_pageable_middle", twin=None),
        split("download_into_a_pageable_tail", "cuMemcpyDtoH", "refused", says=[4097, 4096]),
        split("rows_across_three", "cuMemcpy2D"),
        split("slices_across_three", "cuMemcpy3D"),
        split("queued_upload", "cuMemcpyHtoDAsync", bare={"result": 1}, guarded=GATED, twin=GATED),
        split(
            "queued_upload_with_a_pageable_tail",
            "cuMemcpyHtoDAsync",
            bare={"result": 1},
            guarded=GATED,
            twin=None,
        ),
        split("through_an_array", "cuMemcpyHtoA", count=2),
        split("captured_upload", "cuMemcpyHtoDAsync"),
        Fault("upload_with_an_unreadable_tail", "out-of-bounds", "refused", "cuMemcpyHtoD", twin=None),
    ]
    correct = [Correct("pageable_range_covers_a_registration")]
