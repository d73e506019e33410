"""Finds the toolkit's libraries for a test program: the simulated ones, or the real ones on a GPU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import harness
import pytest

SIMULATED = harness.SIMULATOR / "toolkit"


def real_folder(library):
    """The folder of a toolkit or of pip's packages that has the library, or None."""
    roots = [Path(root) for root in (os.environ.get("CUDA_HOME"), "/usr/local/cuda") if root]
    folders = [root / part for root in roots for part in ("lib64", "lib", "extras/CUPTI/lib64")]
    folders += [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    return next((folder for folder in folders if any(folder.glob(library))), None)


def real_sanitizer():
    """The Sanitizer API of a toolkit in its usual place, or None."""
    roots = map(Path, ["/usr/local/cuda", "/opt/cuda", "/usr/lib/nvidia-cuda-toolkit"])
    return next((path for root in roots for path in root.glob("*/libsanitizer-public.so")), None)


def search_path(library):
    """The setting by which the loader finds the chosen driver, and the library (a name or a pattern)."""
    folder = real_folder(library) if harness.REAL_DRIVER else SIMULATED
    if folder is None:
        pytest.skip(f"{library} is not installed")
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, [str(folder), harness.environment().get("LD_LIBRARY_PATH")]))
    }


def nvcc(source, program, *options):
    """Builds a program for this machine's GPU."""
    compiler = shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc") or pytest.skip("needs nvcc")
    command = [compiler, "-arch=native", "-std=c++20", "-x", "cu", "-o", program, harness.ROOT / source]
    subprocess.run([*command, *options], check=True)
    return program
