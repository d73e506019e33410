"""Graph nodes, when they are added and when they are launched."""

import harness
import pytest
from case_checks import LAUNCH_FAILS, UNGUARDED, CaseTests, Correct, Fault

# The destination has gone, so the model has nothing to expect: any change at all would be "wrong".
NOTHING_CHANGED = {"result": 1, "bytes": "right"}


def at_launch(name, rule, *says, **details):
    return Fault(name, rule, "refused", "cuGraphLaunch", LAUNCH_FAILS, fatal=UNGUARDED, says=says, **details)


class TestGraphs(CaseTests):
    program = "graph_cases"
    faults = [
        at_launch(
            "launch_after_free",
            "use-after-free",
            "node",
            3000,
            "at_freed",
            "free_device",
            guarded=NOTHING_CHANGED,
            ranges=[("plain", "freed")],
        ),
        at_launch("second_launch_after_unmap", "unmapped", "unmap_block", ranges=[("mapping", "unmapped")]),
        at_launch("fill_node_after_free", "use-after-free", "free_device", guarded=NOTHING_CHANGED),
        at_launch("child_graph_after_free", "use-after-free", "free_device"),
        Fault(
            "added_copy_past_the_end", "out-of-bounds", "refused", "cuGraphAddMemcpyNode", says=[1000, 3000]
        ),
        Fault(
            "added_fill_past_the_end", "out-of-bounds", "refused", "cuGraphAddMemsetNode", says=[1000, 3000]
        ),
        Fault("added_sparse_copy", "sparse-span", "refused", "cuGraphAddMemcpyNode", says=[333, 4 << 20]),
    ]
    correct = [
        Correct("remap_between_launches"),
        Correct("node_changed_before_instantiation"),
        Correct("node_changed_in_the_executable"),
        Correct("whole_executable_updated"),
        Correct("stale_node_disabled"),
        Correct("stale_node_destroyed"),
        Correct("memory_that_the_graph_owns"),
        Correct("captured_free_changes_nothing_yet"),
    ]
    tested_elsewhere = ["faulty_graph_launched_twice"]


@pytest.mark.simulator
def test_a_graph_that_was_only_reported_is_still_faulty():
    run = harness.guarded("graph_cases", "faulty_graph_launched_twice", mode="report")
    assert run.verdicts == [("unmapped", "reported")] * 2 + [("driver-error", "reported")], str(run)
