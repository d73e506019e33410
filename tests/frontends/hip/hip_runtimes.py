"""The HIP runtimes that tests run on. A program is built for each: NAME_rocm5, NAME_rocm6, NAME_fake."""

import os

import harness
import pytest

REAL = ("rocm5", "rocm6")
NO_PEER_PATH = {"HSA_STANDIN_PEER": "off"}
CORRUPT_PEER_PATH = {"HSA_STANDIN_PEER": "corrupt"}

_SOURCES = {
    "rocm5": "Debian's libamdhip64-dev",
    "rocm6": "conda-forge's hip-runtime-amd=6.3.3 and Debian's libamdhip64-dev",
    "fake": "a complete build",
}


def program_for(name, runtime):
    """The program's name. Without its runtime the test is skipped, which CI does not accept."""
    program = f"{name}_{runtime}"
    if not (harness.PROGRAMS / program).exists():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{program} is not built: it needs {_SOURCES[runtime]}, which tools/setup installs")
    return program
