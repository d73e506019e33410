"""The order that a driver really gives, and races that nothing may hide."""

import harness
from case_checks import DELIVERED, WRONG, CaseTests, Correct, Fault, assert_facts, race

COPY = "cuMemcpyDtoDAsync"
IN_ORDER = {"result": 0, "overtook": 0}


class TestHiddenOrder(CaseTests):
    program = "hidden_order_cases"
    tested_elsewhere = ["small_upload_behind_a_download", "small_upload_behind_a_download.twin"]
    faults = [
        race("peer_copy", "cuMemcpyPeer", "write_late"),
        race("peer_copy_on_the_null_stream", "cuMemcpyPeerAsync"),
        race("plain_copy_from_another_context", "cuMemcpy"),
        race(
            "graph_on_two_streams",
            "cuGraphLaunch",
            bare={"result": 0, "overtook": 1},
            guarded=IN_ORDER,
            twin=IN_ORDER,
        ),
        race("read_after_a_blocking_copy", COPY, "cuMemcpyDtoD"),
        race("wait_for_another_context", COPY),
        race("wait_for_a_green_context", COPY),
        race("event_that_was_captured", COPY),
        race("many_uses_of_other_blocks", COPY, "write_late"),
        race("unlabelled_upload_to_a_variable", "cuMemcpyAsync"),
        Fault(
            "source_of_the_oldest_of_many_uploads",
            "host-race",
            "reported",
            "cuStreamSynchronize",
            WRONG,
            WRONG,
        ),
    ]
    correct = [
        Correct("write_after_a_peer_copy"),
        Correct("event_node_is_changed"),
        Correct("graphs_own_memory_is_freed_under_its_launch"),
        Correct("capture_whose_start_was_not_seen"),
        Correct("capture_into_the_same_graph_again", only="simulator"),
        Correct("capture_for_a_graphics_queue", only="simulator"),
        Correct("newer_host_function", only="simulator"),
    ]

    def test_a_small_upload_stays_behind_a_download(self):
        """The program is correct, and the driver is at fault. So nothing is logged, and nothing waits."""
        command, env = (self.program, "small_upload_behind_a_download"), {"CUDASIM_EARLY_READS": 1}
        assert_facts(harness.bare(*command, env=env), WRONG)
        assert_facts(harness.bare(self.program, "small_upload_behind_a_download.twin", env=env), DELIVERED)
        for mode in ("fix", "strict"):
            run = harness.guarded(*command, env=env, mode=mode)
            assert_facts(run, DELIVERED)
            assert (run.findings, run.summary.get("waited_us", 0)) == ([], 0), str(run)
