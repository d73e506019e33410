"""The CPU's loads and stores on device memory."""

import platform
import signal

import case_runner
import harness
import pytest

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="accesses are completed only on x86-64"
)

FIXED = ("host-access", "fixed")
REFUSED = ("host-access", "refused")

# Each case checks its own bytes. The value is any other verdict that it must get.
COMPLETED = {
    "one_load": None,
    "one_store": None,
    "small_memcpy": None,
    "memcpy_up_to_the_end": None,
    "string_functions": None,
    "two_pages": None,
    "instructions": None,
    "queued_work": None,
    "every_kind": None,
    "same_value": ("swapped-arguments", "refused"),
    "store_over_the_end": ("out-of-bounds", "refused"),
    "memset_into_neighbour": ("out-of-bounds", "refused"),
    "threads_in_small_allocation": None,
    "threads_in_large_allocation": None,
    "threads_beside_copies": None,
    "trap_blocked": None,
    "keeps_faulting": None,
    "long_loop": None,
    "loop_before_capture": None,
    "only_changes_are_sent": None,
    "loop_over_alias": None,
    "bulk": None,
    "without_proc_mem": None,
}

# Words that the refusal must have.
UNSAFE = {
    "past_the_end": ["0 B past the end of the plain allocation of 24 B", "allocate_device"],
    "loop_past_the_end": ["0 B past the end"],
    "memcpy_past_the_end": ["memcpy of 144 B", "108 B past the end"],
    "freed_beside_live": ["was freed", "allocate_device", "free_device"],
    "never_mapped": ["offset 8 of the reservation", "nothing is mapped there", "reserve_blocks"],
    "unmapped": ["was unmapped", "unmap_block"],
    "read_only": ["read-only"],
    "memcpy_into_hole": ["nothing is mapped there"],
    "in_callback": ["one of its callbacks"],
    "in_forked_child": ["forked child", "allocate_device"],
    "in_capture": ["being captured"],
}

SIGNALS = [
    "handler_before",
    "handler_after",
    "flags",
    "other_setters",
    "chained",
    "stack_overflow",
    "deaths",
    "vfork_child",
    "handled_inside_copy",
]
PROBES = ["probe_by_jump", "probe_by_context"]


@pytest.fixture
def run_of(once):
    def lookup(names, name, launch=harness.guarded):
        key = ("host_cases", tuple(names), launch.__name__)
        return once(key, lambda: case_runner.run_cases(launch, "host_cases", list(names)))[name]

    return lookup


def test_every_case_is_run():
    alone = {"dies_on_freed", "dies_in_driver", "dies_of_short_buffer", "caught_signals"}
    alone |= {"dies_in_later_handler", "later_handler_declines", *PROBES}
    assert set(case_runner.case_names("host_cases")) == {*COMPLETED, *UNSAFE, *SIGNALS, *alone}


@pytest.mark.parametrize("name", COMPLETED)
def test_completed(run_of, name):
    run = run_of(COMPLETED, name)
    assert run.status == 0, str(run)
    assert set(run.verdicts) == {FIXED, COMPLETED[name] or FIXED}, str(run)


@pytest.mark.simulator
@pytest.mark.parametrize("name", COMPLETED)
def test_dies_without_memguard(name):
    assert harness.bare("host_cases", name).status == -signal.SIGSEGV


@pytest.mark.parametrize(("name", "call"), [("one_load", "load"), ("one_store", "store")])
def test_finding_names_the_access(run_of, name, call):
    run = run_of(COMPLETED, name)
    assert [finding["call"] for finding in run.findings] == [call], str(run)
    finding = run.findings[0]
    assert int(finding["address"], 16) == run.facts["at_access"]
    assert "offset 5 of the plain allocation of 24 B" in finding["message"][0]
    assert f"case_{name}" in finding["stack"][0]["function"]
    assert "allocate_device" in finding["ranges"][0]["made"][0]["function"]


def test_one_memcpy_is_one_finding(run_of):
    run = run_of(COMPLETED, "small_memcpy")
    assert [finding["call"] for finding in run.findings] == ["load", "store"], str(run)
    assert "case_small_memcpy" in run.stderr


@pytest.mark.parametrize("name", ["store_over_the_end", "memset_into_neighbour"])
def test_dropped_bytes_are_named(run_of, name):
    run = run_of(COMPLETED, name)
    assert int(run.findings[-1]["address"], 16) == run.facts["at_stray"], str(run)


def test_one_warning_states_the_cost(run_of):
    run = run_of(COMPLETED, "keeps_faulting")
    assert len(run.records("warning")) == 1, str(run)
    assert "microseconds" in run.records("warning")[0]["message"]


def test_figures(run_of, record_property):
    facts = {}
    for name in ("bulk", "long_loop", "keeps_faulting"):
        facts |= run_of(COMPLETED, name).facts
    times = [f"{key[3:]} {value / 1000:.1f} ms" for key, value in facts.items() if key.startswith("us_")]
    assert len(times) == 7, facts
    record_property("figure", "host-access (bulk calls move 64 MiB): " + ", ".join(times))


@pytest.mark.parametrize("name", UNSAFE)
def test_unsafe_is_explained(run_of, name):
    run = run_of(UNSAFE, name)
    assert run.status == 0, str(run)
    assert [verdict for verdict in run.verdicts if verdict != FIXED] == [REFUSED], str(run)
    for words in UNSAFE[name]:
        assert words in run.stderr, str(run)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("dies_on_freed", REFUSED, "was freed"),
        ("dies_in_driver", REFUSED, "inside the driver"),
        ("dies_in_later_handler", REFUSED, "had the fault first"),
        ("dies_of_short_buffer", ("out-of-bounds", "reported"), "A host buffer that the call names"),
    ],
)
def test_death_is_explained(name, verdict, words):
    run = harness.guarded("host_cases", name)
    assert (run.status, run.verdicts) == (-signal.SIGSEGV, [verdict]), str(run)
    assert words in run.stderr and f"case_{name}" in run.stderr, str(run)


@pytest.mark.parametrize("name", SIGNALS)
def test_signals_are_unchanged(run_of, name):
    bare, guarded = run_of(SIGNALS, name, harness.bare), run_of(SIGNALS, name)
    assert bare.status == 0, str(bare)
    assert (guarded.status, guarded.stdout) == (0, bare.stdout), f"{bare}\n{guarded}"
    assert set(guarded.verdicts) <= {FIXED}, str(guarded)


@pytest.mark.parametrize("mode", ["fix", "strict"])
@pytest.mark.parametrize("name", PROBES)
def test_a_handler_that_is_set_after_the_allocation_goes_first(name, mode):
    assert harness.bare("host_cases", name).status == 0
    run = harness.guarded("host_cases", name, mode=mode)
    assert (run.status, run.verdicts) == (0, []), str(run)


def test_a_fault_that_such_a_handler_returns_to_is_completed():
    run = harness.guarded("host_cases", "later_handler_declines")
    assert (run.status, run.verdicts) == (0, [FIXED] * 2), str(run)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("options", "caught"), [({}, 1), ({"mode": "off"}, 0), ({"rules": "host-access=ignore"}, 0)]
)
def test_handler_comes_with_device_memory(options, caught):
    run = harness.guarded("host_cases", "caught_signals", **options)
    assert run.facts == {"caught_before": 0, "caught_after": caught}, str(run)


@pytest.mark.parametrize(
    "name", ["store_through_pointer", pytest.param("store_with_runtime", marks=pytest.mark.gpu)]
)
def test_founding_case(name):
    assert harness.bare(name).status == -signal.SIGSEGV
    run = harness.guarded(name)
    assert run.status == 0, str(run)
    assert "the device holds 1 2 3 4 5 6\n" in run.stdout, str(run)
    assert all(line.endswith(" 1 2 3 4 5 6") for line in run.stdout.splitlines()), str(run)
    assert set(run.verdicts) == {FIXED}
    assert [finding["call"] for finding in run.findings[:6]] == ["store"] * 6


@pytest.mark.parametrize(
    ("options", "death", "action"),
    [
        ({"mode": "report"}, signal.SIGSEGV, "reported"),
        ({"mode": "strict"}, signal.SIGSEGV, "refused"),
        ({"rules": "host-access=abort"}, signal.SIGABRT, "refused"),
    ],
)
def test_policy(options, death, action):
    run = harness.guarded("store_through_pointer", **options)
    assert (run.status, run.verdicts) == (-death, [("host-access", action)]), str(run)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("failure", "status", "verdict", "words"),
    [
        ("cuMemcpyDtoH:1:999", -signal.SIGSEGV, REFUSED, "fetching the bytes failed with error 999"),
        ("cuMemcpyHtoD:1:999", 0, ("driver-error", "reported"), "could not be sent"),
    ],
)
def test_driver_failure_is_explained(failure, status, verdict, words):
    run = harness.guarded("store_through_pointer", env={"CUDASIM_FAIL": failure})
    assert run.status == status and verdict in run.verdicts and words in run.stderr, str(run)


@pytest.mark.simulator
@pytest.mark.parametrize("runtime", ["fake", "rocm5", "rocm6"])
def test_hip(runtime):
    name = f"store_with_hip_{runtime}"
    if runtime != "fake" and not (harness.PROGRAMS / name).exists():
        pytest.skip(f"{name} is not built")
    assert harness.bare(name).status == -signal.SIGSEGV
    run = harness.guarded(name)
    assert (run.status, run.facts) == (0, {"last_error_kept": 1, "sum": 21}), str(run)
    assert run.verdicts == [FIXED] * 6, str(run)
