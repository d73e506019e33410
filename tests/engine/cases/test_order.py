"""stream-race, ended-in-use and host-race."""

import json

import harness
import pytest
from case_checks import DELIVERED, LAUNCH_FAILS, UNGUARDED, WRONG, CaseTests, Correct, Fault, functions, race

COPY = "cuMemcpyDtoDAsync"
FILL = "cuMemsetD8Async"


def ended(name, call, *says, **details):
    return race(name, call, *says, rule="ended-in-use", **details)


def host_race(name, call, **details):
    return Fault(name, "host-race", "reported", call, says=["pinned", "queued at"], **details)


class TestOrder(CaseTests):
    program = "order_cases"
    faults = [
        race("read_after_write", COPY, FILL, "cudaStreamWaitEvent", 200, "write_late", "allocate_device"),
        race("write_after_read", FILL, COPY),
        race("write_after_write", "cuMemcpyHtoDAsync", FILL),
        race("upload_after_download", "cuMemcpyHtoDAsync", "pinned allocation"),
        race("columns", "cuMemsetD2D8Async", "rows"),
        race("kernel_after_whole_write", "cuLaunchKernel", "store_word", "parameter 0", certain=False),
        race("download_after_kernel", "cuMemcpyDtoH", "store_word", count=2, certain=False),
        race("read_after_graph", COPY, "cuGraphLaunch"),
        race("graph_after_read", "cuGraphLaunch", COPY),
        race("destroyed_stream", COPY),
        race("event_recorded_too_early", COPY),
        race("legacy_stream", COPY, "the legacy stream"),
        race("default_stream_of_another_thread", COPY, "default stream of thread"),
        race("beside_a_capture", COPY),
        ended("unmap_under_a_copy", "cuMemUnmap", "synchronise", bare=LAUNCH_FAILS, fatal=UNGUARDED),
        ended("free_on_another_stream", "cuMemFreeAsync", "pool allocation"),
        ended("block_handed_out_again", FILL, "handed out again"),
        host_race(
            "staging_buffer_reused",
            "cuMemcpyHtoDAsync",
            bare={**WRONG, "first_right": 0},
            guarded={**DELIVERED, "first_right": 0},
            twin={**DELIVERED, "first_right": 1},
        ),
        host_race("source_changed_before_the_wait", "cuStreamSynchronize", bare=WRONG, guarded=WRONG),
    ]
    correct = [
        Correct(name)
        for name in [
            "by_event_query",
            "by_a_third_stream",
            "by_a_free",
            "by_a_host_function",
            "by_a_value",
            "by_a_value_that_later_work_writes",
            "by_an_event_that_a_graph_records",
            "by_an_event_among_thousands_of_streams",
            "host_function_fills_the_source",
            "download_fills_the_source",
            "legacy_download_fills_the_source",
            "kernels_share_an_allocation",
            "download_of_what_a_kernel_only_reads",
        ]
    ]


def test_the_record_has_both_sides_and_the_summary_the_wait():
    run = harness.guarded("order_cases", "read_after_write")
    (finding,) = run.findings
    earlier, later = finding["race"]["earlier"], finding["race"]["later"]
    assert [(side["call"], side["use"], side["size"]) for side in (earlier, later)] == [
        (FILL, "write", 200),
        (COPY, "read", 4096),
    ]
    assert earlier["stream"] != later["stream"]
    assert "case_read_after_write" in functions(earlier["stack"])
    assert run.summary["waited_us"] >= finding["race"]["waited_us"] > 0
    assert "waited" in run.stderr.splitlines()[-1]


def test_a_repeated_race_is_one_site():
    run = harness.guarded("order_cases", "download_after_kernel")
    assert [finding["site"] for finding in run.findings] == [1, 1], str(run)


def test_no_bytes_of_a_source_reach_the_log():
    run = harness.guarded("order_cases", "source_changed_before_the_wait")
    assert run.verdicts == [("host-race", "reported")]
    assert not any(text in json.dumps(run.log) for text in ("07070707", "09090909", r"\u0007", "digest"))


@pytest.mark.parametrize("options", [{"level": "copies"}, {"rules": "stream-race=ignore"}])
def test_order_can_be_left_alone(options):
    run = harness.guarded("order_cases", "read_after_write", **options)
    assert (run.facts["bytes"], run.findings) == ("wrong", []), str(run)
