"""The library's exports against the symbol tables of real drivers, which can be read without a GPU."""

import re

import harness
import pytest

pytestmark = pytest.mark.simulator


def wrapped():
    return harness.exports(harness.PRELOAD)


def driver_exports(major):
    return harness.exports(harness.cached(f"driver{major}", "cuda-compat/libcuda.so.1"))


def passed_through():
    lines = (harness.ROOT / "interpose/frontends/cuda/passed_through.txt").read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


@pytest.mark.parametrize("major", [12, 13])
def test_every_copy_and_fill_is_wrapped_or_listed(major):
    copies = {name for name in driver_exports(major) if re.match("cuMem(cpy|set)", name)}
    assert len(copies) >= 100
    assert copies - wrapped() == passed_through()


def test_only_the_32_bit_twins_are_passed_through():
    assert {f"{name}_v2" for name in passed_through()} <= wrapped()


def test_every_wrapped_name_is_one_that_a_driver_has():
    names = {name for name in wrapped() if re.match("cu[A-Z]", name)}
    newer = {"cuStreamBeginRecaptureToGraph", "cuStreamBeginRecaptureToGraph_ptsz"}  # than driver 595
    assert names - driver_exports(12) - driver_exports(13) == newer


def test_nothing_is_exported_but_wrapped_names():
    vendors = re.compile(r"cu[A-Z]|cublas[A-Z]|nccl[A-Z]|(_Z\d+)?hip[A-Z]")
    c_library = harness.exports(harness.bare("/usr/bin/cc", "-print-file-name=libc.so.6").stdout.strip())
    others = {name for name in wrapped() if not vendors.match(name)}
    assert "dlsym" in others
    assert others - c_library == {
        "memguard_block_made",
        "memguard_block_ended",
        "memguard_flush_log",
        "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
        "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE",
        "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
        "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_EERKS2_IN2at6TensorESaIS9_EEbbbS7_",
    }
