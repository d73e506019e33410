"""sparse-span: every byte is mapped, but the driver rejects the span or the base pointer."""

from case_checks import DELIVERED, GATED, CaseTests, Correct, Fault

MIB = 1 << 20


def sparse(name, call="cuMemcpy2D", **details):
    details.setdefault("ranges", [("reservation", "live"), ("mapping", "live")])
    return Fault(name, "sparse-span", "fixed", call, **details)


def column(name, first, second):
    found = {**DELIVERED, "first": first, "second": second}
    says = [4 * MIB, 2 * MIB, 12 * MIB, "copy_2d", "reserve_blocks"]
    return sparse(name, guarded=found, twin=found, says=says, pieces=2)


def queued(name, call="cuMemcpy2DAsync"):
    return sparse(name, call, bare={"result": 1}, guarded=GATED, twin=GATED)


class TestSparseSpan(CaseTests):
    program = "sparse_cases"
    faults = [
        column("column_from_row_0", 0, 2),
        column("column_from_row_1", 2, 4),
        sparse("holes_in_source", "cuMemcpy2DUnaligned", says=[333, "at_source"], pieces=3),
        sparse("holes_in_destination", says=[333, "at_destination"], pieces=3),
        sparse("one_hole_among_six_rows", says=[3 * MIB], pieces=2),
        sparse("holes_on_both_sides", pieces=3),
        sparse("offset_rows_with_pitch_0", pieces=3),
        sparse("base_in_a_hole", pieces=1),
        sparse("unified_labels", pieces=3),
        sparse("hole_between_slices", "cuMemcpy3D", says=[150, 50], pieces=2),
        sparse("holes_between_rows_and_slices", "cuMemcpy3D", pieces=4),
        sparse("peer_call_with_base_in_a_hole", "cuMemcpy3DPeer", pieces=1),
        sparse("million_rows_in_two_slices", "cuMemcpy3D", pieces=2),
        sparse("million_rows_after_a_hole", "cuMemcpy2DUnaligned", says=[1_000_000], pieces=1),
        sparse("fill_bytes", "cuMemsetD2D8", says=[100], pieces=3),
        sparse("fill_shorts", "cuMemsetD2D16Async", pieces=3),
        sparse("fill_words", "cuMemsetD2D32", pieces=3),
        sparse("captured_fill", "cuMemsetD2D8Async", pieces=3),
        sparse("into_an_array", pieces=3),
        sparse("out_of_an_array", pieces=3),
        queued("queued_download"),
        queued("queued_upload"),
        queued("queued_slices", "cuMemcpy3DAsync"),
        sparse("queued_to_pageable_memory", "cuMemcpy2DAsync", bare={"result": 1}),
        sparse("captured_download", "cuMemcpy2DAsync"),
        sparse("captured_on_both_sides", "cuMemcpy2DAsync"),
        sparse("blocking_after_queued_work", bare={"result": 1}),
    ]
    correct = [
        Correct("linear_across_mappings"),
        Correct("linear_across_reservations"),
        Correct("one_row_with_pitch_0"),
        Correct("last_row_ends_with_its_block"),
        Correct("empty_copies"),
    ]
