"""The level `deep`: the host heap, watched pages and latent races."""

import os

import harness
import pytest
from case_checks import functions, mentions, results
from case_runner import case_names


def deep(program, case, **options):
    run = harness.guarded(program, case, level="deep", **options)
    if "skipped" in run.facts:
        pytest.skip(run.facts["skipped"])
    assert run.status == 0, str(run)
    return run


def assert_unchanged(program, case, **options):
    bare, run = harness.bare(program, case), deep(program, case, **options)
    assert results(run) == results(bare), f"{run}\n\nbare: {bare}"
    return run


def said(run):
    return [line for line in run.stderr.splitlines() if not line.startswith("== case")]


def assert_says(run, *items):
    assert [item for item in items if not mentions(run.stderr, item)] == [], str(run)


@pytest.mark.parametrize("fate, verdicts", [("keeps", []), ("frees", [("ipc-orphan", "reported")])])
def test_an_importer_gets_the_exporters_own_bytes(fate, verdicts):
    run = deep("ipc_pair", fate)
    assert (run.facts["before"], run.facts["before_byte"], run.verdicts) == (0, 0x5A, verdicts), str(run)


@pytest.mark.parametrize("case", ["launch_after_free", "fill_node_after_free"])
def test_a_freed_address_that_memguard_has_taken_for_itself_is_still_freed(case):
    assert deep("graph_cases", case).verdicts == [("use-after-free", "refused")]


HEAP_FAULTS = {
    "upload_past_malloc": ("out-of-bounds", "heap block of 100 B", "1 B past", "make_block"),
    "upload_past_new": ("out-of-bounds", "heap block of 100 B", "case_upload_past_new"),
    "upload_past_aligned": ("out-of-bounds", "heap block of 512 B"),
    "upload_past_shrunk": ("out-of-bounds", "heap block of 100 B"),
    "download_past_malloc": ("out-of-bounds", "4 B past"),
    "upload_after_free": ("use-after-free", "make_block", "freed at", "drop_block"),
    "graph_after_free": ("use-after-free", "cuGraphLaunch", "drop_block"),
}
ALLOCATORS = {"glibc": "", "jemalloc": "libjemalloc.so.2", "tcmalloc": "libtcmalloc_minimal.so.4"}


def over(allocator):
    if allocator != "glibc" and harness.REAL_DRIVER:
        pytest.skip("another allocator needs no GPU")
    return {"LD_PRELOAD": f"{harness.HEAP} {ALLOCATORS[allocator]} {harness.PRELOAD}"}


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("case", HEAP_FAULTS)
def test_a_copy_outside_a_heap_block_is_refused(case, allocator):
    rule, *says = HEAP_FAULTS[case]
    run = deep("heap_cases", case, env=over(allocator))
    assert (run.verdicts, run.facts["result"], run.facts["bytes"]) == ([(rule, "refused")], 1, "untouched"), (
        str(run)
    )
    assert "cannot be preloaded" not in run.stderr
    assert_says(run, *says)


@pytest.mark.parametrize("case", HEAP_FAULTS)
def test_the_bare_driver_takes_such_a_copy(case):
    facts = harness.bare("heap_cases", case).facts
    assert facts["result"] == 0 and facts["bytes"] in ("written", "overrun")


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("case", ["usable_size_is_the_programs", "threads_and_forks"])
def test_correct_use_of_the_heap(case, allocator):
    run = deep("heap_cases", case, env=over(allocator))
    assert (run.facts["result"], run.facts["bytes"], said(run)) == (0, "written", []), str(run)


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_heap_block_of_any_size_is_known_to_its_last_byte(allocator):
    run = deep("heap_cases", "the_end_of_a_block_of_each_size", env=over(allocator))
    assert (run.status, run.facts["refused"]) == (0, 24), str(run)


def test_freeing_registered_memory_makes_the_registration_stale():
    run = deep("heap_cases", "registered_and_freed")
    assert (run.verdicts, run.facts["bytes"]) == ([("stale-registration", "fixed")], "right"), str(run)
    if harness.REAL_DRIVER:  # the simulator cannot keep pages that the C library unmaps
        assert harness.bare("heap_cases", "registered_and_freed").facts["bytes"] == "wrong"


def test_without_the_heaps_library_it_says_so_once():
    run = deep("watch_cases", "load_under_a_download", env={"LD_PRELOAD": harness.PRELOAD})
    assert run.stderr.count("libmemguard-heap.so") == 1 and run.verdicts == [("host-race", "fixed")]


@pytest.mark.simulator
@pytest.mark.parametrize("program", ["guest_column_asan", "guest_column_static_asan"])
def test_it_stands_aside_for_address_sanitizer(program):
    run = harness.bare(
        harness.COMMAND, "run", "--level=deep", "--log=log.jsonl", "--", harness.program(program)
    )
    assert run.status == 0 and run.verdicts[0] == ("sparse-span", "fixed") and not run.records("warning"), (
        str(run)
    )


HOST_RACES = {
    "store_under_an_upload": "store",
    "store_under_a_librarys_upload": "store",
    "memset_under_an_upload": "store",
    "load_under_a_download": "load",
    "read_call_under_an_upload": "read",
    "write_call_under_a_download": "write",
    "thread_that_blocks_signals": "store",
}


@pytest.mark.parametrize("case", HOST_RACES)
def test_the_cpu_waits_for_the_copy(case):
    run = deep("watch_cases", case)
    assert (run.verdicts, run.facts["bytes"]) == ([("host-race", "fixed")], "right"), str(run)
    (finding,) = run.findings
    assert finding["call"] == HOST_RACES[case] and finding["race"]["waited_us"] > 0
    assert ("workspace" if "library" in case else "Staging") in functions(finding["race"]["earlier"]["stack"])
    assert "thread" in case or f"case_{case}" in functions(finding["stack"])
    assert harness.bare("watch_cases", case).facts["bytes"] == "wrong"


@pytest.mark.parametrize(
    "case",
    [
        "other_bytes_of_the_page",
        "the_kernel_reads_other_bytes_of_the_page",
        "load_under_an_upload",
        "host_function_fills_the_source",
        "freed_under_a_copy",
        "library_reuses_its_workspace",
    ],
)
def test_other_accesses_do_not_wait(case):
    run = assert_unchanged("watch_cases", case)
    assert (run.facts["bytes"], run.facts["busy"], said(run)) == ("right", 1, []), str(run)


def test_a_latent_race_is_reported_at_deep_alone():
    run = deep("watch_cases", "latent_between_streams")
    assert run.verdicts == [("stream-race", "reported")] and run.findings[0]["race"]["latent"], str(run)
    assert not harness.guarded("watch_cases", "latent_between_streams").findings


@pytest.mark.parametrize("program", ["heap_cases", "watch_cases"])
def test_twins_raise_nothing(program):
    twins = [name for name in case_names(program) if name.endswith(".twin")]
    assert len(twins) > 5
    for twin in twins:
        assert not said(assert_unchanged(program, twin))


@pytest.mark.parametrize(
    "program", ["order_cases", "launch_cases", "sparse_cases", "graph_cases", "lifetime_cases"]
)
def test_the_other_levels_twins_raise_nothing(program):
    twins = [name for name in case_names(program) if name.endswith(".twin")]
    run = harness.guarded(program, *twins, level="deep")
    assert (run.status, said(run)) == (0, []) and twins, str(run)


def test_run_preloads_the_heaps_library_and_chooses_no_allocator():
    script = "env | grep -E '^(PYTORCH|XLA|MEMGUARD_CUPY)'; echo preload=$LD_PRELOAD"
    env = {
        "LD_PRELOAD": "libm.so.6",
        **{name: None for name in os.environ if name.startswith(("PYTORCH", "XLA"))},
    }
    run = harness.bare(harness.COMMAND, "run", "--level", "deep", "--", "sh", "-c", script, env=env)
    assert run.facts == {"preload": f"{harness.HEAP}:libm.so.6:{harness.PRELOAD}"}
