"""unmapped, out-of-bounds and no-access."""

from case_checks import LAUNCH_FAILS, SEGFAULTS, UNGUARDED, CaseTests, Fault

# The destination is not there, so the model has nothing to expect: any change at all would be "wrong".
NOTHING_CHANGED = {"result": 1, "bytes": "right"}


def unmapped(name, call, **details):
    details.setdefault("ranges", [("reservation", "live")])
    details["says"] = ["reserve_blocks", *details.get("says", [])]
    return Fault(name, "unmapped", "refused", call, **details)


def beyond(name, call, **details):
    return Fault(name, "out-of-bounds", "refused", call, **details)


def no_access(name, call, **details):
    return Fault(name, "no-access", "refused", call, ranges=[("mapping", "live")], **details)


def never_granted(name):
    fails = {"result": 1}
    says = ["at_fault", "map_block"]
    return no_access(name, "cuMemcpyHtoD", bare=fails, guarded=fails, twin={"result": 0}, says=says)


def unwatched(**details):
    return {"bare": NOTHING_CHANGED, "guarded": NOTHING_CHANGED, **details}


class TestRefusals(CaseTests):
    program = "refusal_cases"
    faults = [
        unmapped("upload_into_a_hole", "cuMemcpyHtoD", says=[3000, "at_fault"]),
        unmapped("download_across_a_hole", "cuMemcpyDtoH", says=["at_fault"]),
        unmapped("fill_before_mapping", "cuMemsetD32", **unwatched(says=[4000, "never mapped"])),
        unmapped(
            "download_after_unmap", "cuMemcpyDtoH", says=["unmap_block"], ranges=[("mapping", "unmapped")]
        ),
        unmapped("last_row_in_a_hole", "cuMemcpy2D", says=[333, "at_fault"]),
        unmapped("offset_row_in_a_hole", "cuMemcpy2D", bare=LAUNCH_FAILS, fatal=UNGUARDED, says=["at_fault"]),
        unmapped("undirected_from_a_hole", "cuMemcpy", bare=SEGFAULTS),
        unmapped("captured_into_a_hole", "cuMemcpy2DAsync"),
        beyond(
            "upload_far_past_the_end",
            "cuMemcpyHtoD",
            says=[256, 16384, "allocate_device"],
            ranges=[("plain", "live")],
        ),
        beyond("one_byte_past_plain", "cuMemcpyDtoH", says=[1000, 1001, "allocate_device"]),
        beyond(
            "one_byte_past_pool", "cuMemcpyDtoD", says=[1000, 1001, "Scene::pool"], ranges=[("pool", "live")]
        ),
        beyond("one_byte_past_pinned", "cuMemcpyDtoH", says=[1000, 1001], ranges=[("pinned", "live")]),
        beyond("one_byte_past_managed", "cuMemcpyDtoD", says=[1000, 1001], ranges=[("managed", "live")]),
        beyond(
            "starts_at_the_end",
            "cuMemcpyDtoH",
            says=[1000, 16, "allocate_device"],
            ranges=[("plain", "live")],
        ),
        beyond("across_two_neighbours", "cuMemcpyHtoD", says=[512, 1024]),
        beyond("fill_past_the_end", "cuMemsetD32", says=[1000, 4000]),
        beyond("offset_rows_past_the_end", "cuMemcpy2D", says=[5120, 300]),
        beyond("dense_rows_past_the_end", "cuMemcpy2D", says=[1000, 300]),
        beyond("null_destination", "cuMemcpyHtoD", **unwatched(says=[100, "null"])),
        beyond("null_source", "cuMemcpyHtoD", says=[100, "null"]),
        beyond("negative_size", "cuMemcpyDtoD", **unwatched(twin=None, fatal=UNGUARDED)),
        beyond("span_wraps_around", "cuMemcpy2D", **unwatched(bare=LAUNCH_FAILS, twin=None, fatal=UNGUARDED)),
        never_granted("access_never_set"),
        never_granted("access_set_over_a_hole"),
        no_access("write_to_read_only", "cuMemcpyHtoD", says=[3000, "read"]),
        no_access("fill_of_read_only", "cuMemsetD32"),
        no_access("sparse_rows_with_one_read_only", "cuMemcpy2D", twin=None),
    ]
