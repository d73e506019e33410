"""Asks memguard about this process. The checks themselves need no import, only `memguard run`."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native
from ._native import MemguardError

__all__ = [
    "Finding",
    "Holder",
    "Location",
    "MemguardError",
    "NotGuardedError",
    "findings",
    "is_guarded",
    "library_path",
    "memory_by_site",
]


class NotGuardedError(MemguardError):
    """The process was started without memguard, which cannot join it later."""


@dataclass(frozen=True)
class Location:
    """A Python line if there is one. Without debug information, `file` is the module and `line` is 0."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


@dataclass(frozen=True)
class Finding:
    """All findings from one site."""

    rule: str
    action: str
    call: str
    count: int
    message: str
    location: Location | None


@dataclass(frozen=True)
class Holder:
    """The live memory of one kind from one site. Tensors are of kind `block`, a pool's rest is `cached`."""

    bytes: int
    count: int
    kind: str
    device: int | None
    location: Location | None


def is_guarded() -> bool:
    """Whether memguard checks this process's GPU calls."""
    return _native.flush_log() is not None


def library_path() -> Path:
    """libmemguard.so, for LD_PRELOAD: the one in this process, or else the installed one."""
    loaded = _native.loaded_library()
    if loaded is not None:
        return loaded
    prefix = _native.command().resolve().parents[1]
    for path in (*prefix.glob(f"lib*/{_native.LIBRARY}"), *prefix.glob(f"lib/*-linux-gnu/{_native.LIBRARY}")):
        return path
    raise MemguardError(f"{_native.LIBRARY} is not installed in {prefix}")


def findings() -> list[Finding]:
    """This process's findings so far, the worst first."""
    log = _guarded_log()
    if os.environ.get("MEMGUARD_LOG", "").strip().lower() == "none" or (log and not os.path.isfile(log)):
        raise MemguardError("findings are read from the log, and MEMGUARD_LOG names no plain file")
    if not log:
        return []
    # Other processes may write to the same file, and an earlier one may have had this pid.
    mark = f'"pid":{os.getpid()},"host":{json.dumps(os.uname().nodename)},'.encode()
    own: list[bytes] = []
    with open(log, "rb") as lines:
        for line in lines:
            if mark in line:
                if line.startswith(b'{"v":1,"type":"process"'):
                    own.clear()
                own.append(line)
    report = json.loads(_native.ask("report", "--format", "json", "-", log=b"".join(own)))
    return [
        Finding(
            rule=site["rule"],
            action=site["action"],
            call=site["call"],
            count=site["count"],
            message="\n".join(site.get("message", [])),
            location=_location(site),
        )
        for site in report["findings"]
    ]


def memory_by_site() -> list[Holder]:
    """What this process holds now, the largest first."""
    _guarded_log()
    if os.environ.get("MEMGUARD_TABLE", "").strip().lower() == "private":
        raise MemguardError("memory is read from the shared table, and MEMGUARD_TABLE is private")
    with open("/proc/self/maps", "rb") as maps:
        tables = [line.split()[5] for line in maps if f" /dev/shm/memguard.{os.getpid()}.".encode() in line]
    if not tables:
        return []
    table = json.loads(_native.ask("inspect", os.fsdecode(tables[0]), "--holders", "--format", "json"))
    return [
        Holder(one["bytes"], one["count"], one["kind"], one.get("device"), _location(one))
        for one in table["holders"]
    ]


def _guarded_log() -> str:
    log = _native.flush_log()
    if log is None:
        raise NotGuardedError(
            "memguard does not guard this process. It must be there from the start, and its mode not `off`:\n"
            "    memguard run -- python script.py\n"
            "    memguard run -- jupyter lab\n"
            "For one notebook kernel, put `memguard`, `run` and `--` at the start of `argv` in its "
            "kernel.json, and restart it."
        )
    return log


def _location(entry: dict[str, Any]) -> Location | None:
    frame = entry.get("location")
    if frame is None:
        return None
    return Location(
        frame.get("file", frame.get("module", "")), frame.get("line", 0), frame.get("function", "")
    )
