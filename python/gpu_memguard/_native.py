"""The library in this process, and the command that was installed with it."""

from __future__ import annotations

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

LIBRARY = "libmemguard.so"


class MemguardError(RuntimeError):
    """memguard cannot answer; the text says why."""


def flush_log() -> str | None:
    """Brings the log up to date and gives its path: empty if there is none, None if nothing is guarded."""
    flush = getattr(ctypes.CDLL(None), "memguard_flush_log", None)
    if flush is None:
        return None
    flush.restype = ctypes.c_char_p
    path: bytes | None = flush()
    return None if path is None else os.fsdecode(path)


def loaded_library() -> Path | None:
    with open("/proc/self/maps", "rb") as maps:
        paths = (Path(os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1])) for line in maps)
        return next((path for path in paths if path.name == LIBRARY), None)


def command() -> Path:
    """pip, conda and CMake all put bin/ in a folder above this package and above the library."""
    for place in filter(None, [loaded_library(), Path(__file__).absolute()]):
        for folder in place.parents:
            if os.access(folder / "bin/memguard", os.X_OK):
                return folder / "bin/memguard"
    found = shutil.which("memguard")
    if found is None:
        raise MemguardError("the memguard command is not installed: pip install gpu-memguard")
    return Path(found)


def ask(*arguments: str, log: bytes = b"") -> str:
    """The command's output. Status 1 only means that there are findings."""
    done = subprocess.run([command(), *arguments], input=log, capture_output=True)
    if done.returncode not in (0, 1):
        raise MemguardError(done.stderr.decode(errors="replace").strip())
    return done.stdout.decode()
