"""batch-unsupported, and the other rules inside the entries of a batch."""

import harness
import pytest
from case_checks import GATED, REJECTED, CaseTests, Fault, race

pytestmark = pytest.mark.skipif(
    harness.PROGRAMS.joinpath("sparse_cases").exists()
    and not harness.PROGRAMS.joinpath("batch_cases").exists(),
    reason="built against headers older than CUDA 12.8",
)

LINEAR = "cuMemcpyBatchAsync"
SLICES = "cuMemcpy3DBatchAsync"
STOPS_MIDWAY = {"result": 1}  # the driver has copied the entries before the bad one
NOT_IN_CAPTURE = {"result": 900, "bytes": "untouched"}


def unsupported(name, call=LINEAR, **details):
    return Fault(name, "batch-unsupported", "fixed", call, **details)


def queued(name, rule, call, **details):
    return Fault(name, rule, "fixed", call, bare={"result": 1}, guarded=GATED, twin=GATED, **details)


def bad_entry(name, number, **details):
    guarded = {**REJECTED, "failed_entry": number}
    return Fault(name, "out-of-bounds", "refused", LINEAR, guarded=guarded, says=[1000, 4096], **details)


class TestBatches(CaseTests):
    program = "batch_cases"
    faults = [
        unsupported("legacy_stream", says=["legacy"]),
        unsupported("legacy_stream_old_abi"),
        unsupported("captured", bare=NOT_IN_CAPTURE, twin=GATED, says=["captur"]),
        unsupported("captured_old_abi", bare=NOT_IN_CAPTURE, twin=GATED),
        unsupported("slices_on_the_legacy_stream", SLICES, twin=None),
        unsupported("captured_slices", SLICES, bare=NOT_IN_CAPTURE, twin=None),
        unsupported("source_read_during_the_call"),
        queued("sparse_slices", "sparse-span", SLICES),
        Fault(
            "pageable_source_in_stream_order", "sparse-span", "fixed", SLICES, {"result": 1}, GATED, twin=None
        ),
        queued("sparse_slices_old_abi", "sparse-span", SLICES),
        queued("with_attributes", "split-registration", "cuMemcpyWithAttributesAsync", only="simulator"),
        queued("slices_with_attributes", "sparse-span", "cuMemcpy3DWithAttributesAsync", only="simulator"),
        Fault(
            "entry_across_registrations",
            "split-registration",
            "fixed",
            LINEAR,
            bare=STOPS_MIDWAY,
            says=["register_host"],
        ),
        Fault("overlapping_entry", "overlap", "fixed", LINEAR, bare={"result": 0}, racy=True, twin=None),
        race("download_into_the_source", "cuMemcpyDtoHAsync", LINEAR),
        bad_entry("third_entry_past_the_end", 2, bare=STOPS_MIDWAY),
        bad_entry("bad_entry_after_a_repairable_one", 1, twin=None),
    ]
    tested_elsewhere = ["two_faulty_entries"]


def test_a_lenient_rule_does_not_hide_a_strict_one_on_a_later_entry():
    run = harness.guarded("batch_cases", "two_faulty_entries", rules="unmapped=report")
    assert run.verdicts == [("out-of-bounds", "refused")], str(run)
    assert (run.facts["failed_entry"], run.facts["bytes"]) == (1, "untouched"), str(run)
