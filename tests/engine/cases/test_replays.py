"""A graph's stale blocks, and not-captured."""

from case_checks import DELIVERED, WRONG, CaseTests, Correct, Fault

LAUNCHED = {"result": 0}


def stale(name, *says, facts=LAUNCHED, twin=LAUNCHED, kind=("block", "freed")):
    return Fault(
        name, "stale-argument", "reported", "cuGraphLaunch", facts, facts, twin, says=says, ranges=[kind]
    )


def missed(name, call, *says):
    return Fault(name, "not-captured", "reported", call, WRONG, WRONG, DELIVERED, says=("legacy", *says))


class TestReplays(CaseTests):
    program = "replay_cases"
    faults = [
        stale("block_has_ended", "store_word", "end_block"),
        stale(
            "another_block_has_the_bytes",
            "store_word",
            facts={**LAUNCHED, "other": "overwritten"},
            twin={**LAUNCHED, "other": "intact"},
        ),
        stale("input_of_a_dense_kernel_has_ended", "add"),
        stale("update_to_a_block_that_ends"),
        stale("replay_after_a_sleep", "two_pointers", kind=("mapping", "unmapped")),
        missed("launch_misses_the_capture", "cuLaunchKernel", "store_word"),
        missed("copy_misses_the_capture", "cuMemcpyDtoDAsync"),
    ]
    correct = [
        Correct("block_of_the_graphs_own_pool", LAUNCHED),
        Correct("end_pointer", LAUNCHED),
        Correct("legacy_work_on_other_memory"),
        Correct("legacy_work_of_another_thread"),
        Correct("updates_take_no_memory", {"memory": "flat"}),
    ]
