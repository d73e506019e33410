"""use-after-free, and the memory that only looks as if it had ended."""

from case_checks import SEGFAULTS, CaseTests, Correct, Fault

FAILS = {"bare": {"result": 1}, "guarded": {"result": 1}}


def ended(name, call, kind, state, *says, **details):
    return Fault(name, "use-after-free", "refused", call, says=says, ranges=[(kind, state)], **details)


class TestLifetimes(CaseTests):
    program = "lifetime_cases"
    faults = [
        ended(
            "download_after_free",
            "cuMemcpyDtoH",
            "plain",
            "freed",
            3000,
            2000,
            "allocate_device",
            "free_device",
        ),
        ended("undirected_after_free", "cuMemcpy", "plain", "freed", "free_device", bare=SEGFAULTS),
        ended("upload_after_free_async", "cuMemcpyHtoD", "pool", "freed", 3000, "free_in_stream"),
        ended("pool_memory_after_plain_free", "cuMemcpyHtoD", "pool", "freed", "free_device", twin=None),
        ended(
            "upload_from_freed_pinned_memory",
            "cuMemcpyHtoD",
            "pinned",
            "freed",
            bare=SEGFAULTS,
            guarded={"result": 1, "bytes": "right"},
            twin=None,
        ),
        ended("upload_after_reset", "cuMemcpyHtoD", "plain", "reset", "reset_device", twin=None),
        ended("upload_after_last_release", "cuMemcpyHtoD", "plain", "reset", "release_primary_context"),
        ended("upload_after_context_destroy", "cuMemcpyHtoD", "plain", "reset", "destroy_context"),
        Fault(
            "free_after_reset",
            "bad-free",
            "refused",
            "cuMemFree",
            **FAILS,
            twin=None,
            says=[3000, "allocate_device", "reset_device"],
            ranges=[("plain", "reset")],
        ),
        Fault(
            "release_beyond_the_retains",
            "bad-free",
            "refused",
            "cuMemRelease",
            **FAILS,
            twin={"result": 0},
            says=["release_handle"],
        ),
    ]
    correct = [
        Correct("mapping_and_pool_survive_a_reset"),
        Correct("address_is_allocated_again"),
        Correct("block_is_mapped_again"),
        Correct("host_takes_over_a_freed_address"),
        Correct("host_memory_after_unregister"),
        Correct("mapping_for_the_host_alone"),
        Correct("module_global"),
        Correct("managed_memory_labelled_host"),
    ]
