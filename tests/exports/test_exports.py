"""The library's exports against the symbol tables of real drivers, which can be read without a GPU."""

import os
import re
import subprocess
from pathlib import Path

import harness
import pytest


CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "memguard"
pytestmark = pytest.mark.simulator


def exports(library):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True
    )
    return {line.split()[-1] for line in listing.stdout.splitlines()}


def driver_exports(major):
    library = CACHE / f"driver{major}/cuda-compat/libcuda.so.1"
    if not library.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{library} is missing: run tools/setup test")
    return exports(library)


def passed_through():
    lines = (harness.ROOT / "interpose/cuda/passed_through.txt").read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


@pytest.mark.parametrize("major", [12, 13])
def test_every_copy_and_fill_is_wrapped_or_listed(major):
    copies = {name for name in driver_exports(major) if re.match("cuMem(cpy|set)", name)}
    assert len(copies) >= 100
    assert copies - exports(harness.PRELOAD) == passed_through()


def test_only_the_32_bit_twins_are_passed_through():
    assert {f"{name}_v2" for name in passed_through()} <= exports(harness.PRELOAD)


def test_every_wrapped_name_is_one_that_a_driver_has():
    wrapped = {name for name in exports(harness.PRELOAD) if re.match("cu[A-Z]", name)}
    assert wrapped - driver_exports(12) - driver_exports(13) == set()
