"""What memguard adds to a call of `bench_calls count`, by callgrind's count. Load does not change it."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

# For the level `standard`, with no stack.
INSTRUCTION_BUDGETS = {"launch": 300, "upload": 450, "block": 200}
NO_STACK = {"MEMGUARD_STACK_DEPTH": "0"}
# Marks go by the clock, so their number would depend on the machine.
WITHOUT_MARKS = ["--toggle-collect=memguard::UsualCommand::prepare*", "--collect-atstart=yes"]
# Nothing leaves caches of this size, so each miss is another line.
LARGE_CACHES = ["--cache-sim=yes", *(f"--{cache}=8388608,16,64" for cache in ("I1", "D1", "LL"))]


def events(
    build: Path, work: str, windows: int, calls: int, variables: dict[str, str], options: list[str]
) -> dict[str, float]:
    """callgrind's events, for one call."""
    programs = build / "tests/bin"
    command = ["valgrind", "--tool=callgrind", "--instr-atstart=no", *options, str(programs / "bench_calls")]
    inherited = {key: value for key, value in os.environ.items() if not key.startswith(("MEMGUARD_", "LD_"))}
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [*command, "count", work, str(windows), str(calls)],
            env=inherited | {"LD_LIBRARY_PATH": str(programs / "null_driver")} | variables,
            cwd=folder,
            capture_output=True,
            text=True,
        )
        if done.returncode != 0 or "memguard:" in done.stderr:
            raise RuntimeError(f"counting {work} failed:\n{done.stderr[-2000:]}")
        text = next(Path(folder).glob("callgrind.out.*")).read_text()
    names, totals = (re.findall(rf"^{key}: (.*)", text, re.M)[-1].split() for key in ("events", "totals"))
    # Zeros at the end of a row are left out.
    each = (int(total) / (windows * calls) for total in totals)
    return dict.fromkeys(names, 0.0) | dict(zip(names, each, strict=False))


def added(
    build: Path, work: str, windows: int, calls: int, variables: dict[str, str], options: list[str]
) -> dict[str, float]:
    bare = events(build, work, windows, calls, {}, options)
    preload = {"LD_PRELOAD": str(build / "lib/libmemguard.so")}
    guarded = events(build, work, windows, calls, preload | variables, options)
    return {name: guarded[name] - bare[name] for name in bare}


def instructions(build: Path, work: str, variables: dict[str, str]) -> float:
    return added(build, work, 1, 20_000, variables, WITHOUT_MARKS)["Ir"]


def cache_lines(build: Path, work: str, variables: dict[str, str]) -> tuple[float, float]:
    """The lines of code and of data that one call touches. Emptying the caches takes so long that the call
    also does whatever memguard does only after a pause."""
    misses = added(build, work, 8, 1, variables, LARGE_CACHES)
    return misses["I1mr"], misses["D1mr"] + misses["D1mw"]
