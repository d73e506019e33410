"""overlap: the result is that of memmove."""

import harness
import pytest
from case_checks import DELIVERED, GATED, CaseTests, Correct, Fault, assert_facts

ACCEPTED = {"result": 0}
GIBIBYTE = "gibibyte_by_four_bytes"


def overlap(name, call="cuMemcpyDtoD", twin=None, bare=ACCEPTED, **details):
    return Fault(name, "overlap", "fixed", call, bare=bare, twin=twin, racy=True, **details)


class TestOverlap(CaseTests):
    program = "overlap_cases"
    tested_elsewhere = [GIBIBYTE, "stale_pointer_after_a_repair"]
    faults = [
        overlap("shift_up", twin=DELIVERED, says=[8 << 20, 256, "at_source", "at_destination"]),
        overlap("shift_down", twin=DELIVERED, says=[8 << 20, 256]),
        overlap("one_shared_byte", says=[5000]),
        overlap("long_shift_by_one_byte"),
        overlap("across_mappings", "cuMemcpy"),
        overlap("scroll_down", "cuMemcpy2D", twin=DELIVERED, says=[4000, 2048]),
        overlap("scroll_up", "cuMemcpy2D"),
        overlap("different_pitches", "cuMemcpy2DUnaligned"),
        overlap("same_start_with_different_pitches", "cuMemcpy2DUnaligned"),
        overlap("slices", "cuMemcpy3D", twin=DELIVERED),
        overlap("sparse_rows", "cuMemcpy2D", bare={"result": 1}, count=None, also_breaks="sparse-span"),
        overlap("queued", "cuMemcpyDtoDAsync", guarded=GATED, twin=GATED),
        overlap("captured", "cuMemcpyDtoDAsync", twin=DELIVERED),
        overlap("captured_rows", "cuMemcpy2DAsync"),
        overlap("two_streams", "cuMemcpyDtoDAsync", count=2),
    ]
    correct = [
        Correct("equal_ranges"),
        Correct("interleaved_rows"),
        Correct("interleaved_rows_with_different_pitches"),
    ]

    def test_the_bare_driver_delivers_wrong_bytes(self, outcome):
        """Which copies it spoils is a matter of timing on hardware."""
        spoiled = [f.name for f in self.faults if outcome(f, "bare").facts.get("bytes") == "wrong"]
        print("wrong without memguard:", *spoiled)
        assert {"shift_up", "shift_down"} & set(spoiled)


@pytest.mark.simulator
def test_a_stale_pointer_into_memguards_own_scratch_is_refused():
    run = harness.guarded("overlap_cases", "stale_pointer_after_a_repair")
    assert (run.facts["taken"], run.facts["result"]) == (1, 1), str(run)
    assert run.verdicts == [("overlap", "fixed"), ("use-after-free", "refused")]


@pytest.mark.gpu
@pytest.mark.exclusive
def test_a_gibibyte_needs_little_scratch_and_few_steps():
    run = harness.guarded("overlap_cases", GIBIBYTE)
    assert_facts(run, DELIVERED)
    assert run.verdicts == [("overlap", "fixed")]
    assert run.facts["scratch_mib"] <= 256, str(run)
    assert run.findings[0]["piece_count"] <= 4096
