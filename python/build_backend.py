"""Builds the wheel, for pip (PEP 517) and for tools/release. It needs only CMake and the standard library.

The wheel is an installation by CMake, which pip unpacks into the environment's prefix, and the package.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VERSION = re.findall(r"project\(memguard VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
NAME = f"gpu_memguard-{VERSION}"
METADATA = f"""\
Metadata-Version: 2.1
Name: gpu-memguard
Version: {VERSION}
Summary: Finds, repairs and explains GPU memory faults and stream races in CUDA and HIP programs
License: MIT
Classifier: Framework :: Pytest
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
Requires-Python: >=3.9
Provides-Extra: deep
Requires-Dist: nvidia-cuda-sanitizer-api; extra == "deep"
Description-Content-Type: text/markdown

{(ROOT / "README.md").read_text(encoding="utf-8")}"""
ENTRY_POINTS = "[pytest11]\nmemguard = gpu_memguard.pytest_plugin\n"
NEEDS = """\
gpu-memguard could not be built. It needs GCC 12, CMake, cuda.h, Boost, spdlog, fmt, CLI11, simdjson, zlib and
libdw; docs/install.md has the versions. The wheel that tools/release makes needs none of them."""


def _cmake(*arguments: str | Path) -> None:
    try:
        subprocess.run(["cmake", *arguments], check=True, stdout=sys.stderr)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"{error}\n{NEEDS}") from None


def _write_wheel(path: Path, files: dict[str, bytes]) -> None:
    def row(name: str, data: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
        return f"{name},sha256={digest},{len(data)}\n"

    record = f"{NAME}.dist-info/RECORD"
    rows = "".join(row(name, data) for name, data in files.items()) + f"{record},,\n"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in {**files, record: rows.encode()}.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if data.startswith(b"\x7fELF") else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


def build_wheel(
    wheel_directory: str, config_settings: dict[str, str] | None = None, metadata_directory: str | None = None
) -> str:
    """Builds for this system. The setting `build-dir` names a finished build to pack instead."""
    with tempfile.TemporaryDirectory() as scratch:
        build = (config_settings or {}).get("build-dir")
        if build is None:
            build = f"{scratch}/build"
            options = [
                "-DCMAKE_BUILD_TYPE=Release",
                "-DMEMGUARD_BUILD_TESTS=OFF",
                "-DCMAKE_INSTALL_LIBDIR=lib",
            ]
            _cmake("-S", ROOT, "-B", build, *options, *shlex.split(os.environ.get("CMAKE_ARGS", "")))
            _cmake(
                "--build", build, "--parallel", os.environ.get("CPU_COUNT", str(len(os.sched_getaffinity(0))))
            )
        _cmake("--install", build, "--prefix", f"{scratch}/prefix", "--strip")
        return pack(Path(scratch, "prefix"), wheel_directory, f"linux_{platform.machine()}")


def pack(prefix: Path, wheel_directory: str, platform_tag: str) -> str:
    tag = f"py3-none-{platform_tag}"
    files = {
        f"{NAME}.data/data/{path.relative_to(prefix)}": path.read_bytes()
        for path in sorted(prefix.rglob("*"))
        if path.is_file()
    }
    for path in sorted((ROOT / "python/gpu_memguard").glob("*.*")):
        files[f"gpu_memguard/{path.name}"] = path.read_bytes()
    about = {
        "METADATA": METADATA,
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: memguard\nRoot-Is-Purelib: false\nTag: {tag}\n",
        "entry_points.txt": ENTRY_POINTS,
        "LICENSE": (ROOT / "LICENSE").read_text(),
    }
    files |= {f"{NAME}.dist-info/{name}": text.encode() for name, text in about.items()}
    _write_wheel(Path(wheel_directory, f"{NAME}-{tag}.whl"), files)
    return f"{NAME}-{tag}.whl"


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    ignored = shutil.ignore_patterns(".*", "build", "build-*", "__pycache__", "PKG-INFO")

    def keep(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if ignored("", [os.path.basename(entry.name)]) else entry

    with tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive:
        archive.add(ROOT, NAME, filter=keep)
        about = tarfile.TarInfo(f"{NAME}/PKG-INFO")
        about.size = len(METADATA.encode())
        archive.addfile(about, io.BytesIO(METADATA.encode()))
    return f"{NAME}.tar.gz"


if __name__ == "__main__":
    print(Path(sys.argv[2], pack(Path(sys.argv[1]), sys.argv[2], sys.argv[3])))
