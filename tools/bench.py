"""Runs the benchmarks from the binaries in build/ and prints their table. tools/bench starts it."""

import importlib.util
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build/tests/bin"
CALLS = str(BIN / "bench_calls")
GUARDED = {"LD_PRELOAD": str(ROOT / "build/lib/libmemguard.so")}
NULL_DRIVER = {**GUARDED, "LD_LIBRARY_PATH": str(BIN / "null_driver")}
DEEP = {
    "MEMGUARD_LEVEL": "deep",
    "LD_PRELOAD": f"{ROOT}/build/lib/libmemguard-heap.so:{GUARDED['LD_PRELOAD']}",
}
COPIES = {"MEMGUARD_LEVEL": "copies"}

Pairs = list[tuple[float, float]]  # bare and guarded nanoseconds, measured one after the other
Results = dict[str, Pairs]
Row = tuple[str, str, str, str]


def run(command: list[str], variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as folder:  # the log is written, as it is in use, and thrown away
        done = subprocess.run(
            command, env={**os.environ, **variables}, cwd=folder, capture_output=True, text=True
        )
    if done.returncode != 0:
        print(f"bench: {' '.join(command)} failed:\n{done.stderr[-2000:]}", file=sys.stderr)
    return done


def measure(command: list[str], variables: dict[str, str]) -> Results:
    records = [
        json.loads(line) for line in run(command, variables).stdout.splitlines() if line.startswith("{")
    ]
    return {record["name"]: list(zip(record["bare"], record["guarded"], strict=True)) for record in records}


def at_both_levels(command: list[str], variables: dict[str, str]) -> Results:
    """The results of the level `standard` have names that end in `+`."""
    standard = {f"{name}+": pairs for name, pairs in measure(command, variables).items()}
    return measure(command, variables | COPIES) | standard


def duration(nanoseconds: float) -> str:
    scale, unit = (
        (1e6, "ms") if abs(nanoseconds) >= 1e6 else (1e3, "µs") if abs(nanoseconds) >= 1e3 else (1, "ns")
    )
    return f"{nanoseconds / scale:.3g} {unit}"


def spread(values: list[float], show: Callable[[float], str]) -> str:
    if len(values) < 2:
        return "not measured"
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{show(middle)} ({show(low)} to {show(high)})"


def added(results: Results, name: str) -> str:
    return spread([guarded - bare for bare, guarded in results.get(name, [])], duration)


def ratio(results: Results, name: str) -> str:
    return spread([guarded / bare for bare, guarded in results.get(name, [])], lambda value: f"{value:.3f}x")


def by_level(figure: Callable[[Results, str], str], results: Results, name: str) -> str:
    standard = f"; standard {figure(results, f'{name}+')}" if f"{name}+" in results else ""
    return figure(results, name) + standard


def bare(results: Results, name: str) -> str:
    return (
        duration(statistics.median(pair[0] for pair in results[name])) if name in results else "not measured"
    )


def instructions_added(work: str, level: dict[str, str]) -> str:
    if not shutil.which("valgrind"):
        return "needs valgrind"

    def count(way: str, calls: int) -> int:
        output = run(
            ["valgrind", "--tool=callgrind", CALLS, work, way, str(calls)], NULL_DRIVER | level
        ).stderr
        return int(re.findall(r"Collected : (\d+)", output)[-1])

    each = {way: (count(way, 200_000) - count(way, 100_000)) / 100_000 for way in ("bare", "guarded")}
    return f"{each['guarded'] - each['bare']:.0f} instructions"


def process_starts() -> Results:
    def start(variables: dict[str, str]) -> float:
        before = time.perf_counter_ns()
        os.waitpid(os.posix_spawnp("true", ["true"], variables), 0)
        return time.perf_counter_ns() - before

    return {"start": [(start({}), start(GUARDED)) for _ in range(501)]}


def own_cost_rows() -> Iterator[Row]:
    results = process_starts() | measure([str(BIN / "bench_planner")], {})
    results |= measure([str(BIN / "bench_stacks")], {})
    results |= measure(
        [sys.executable, str(ROOT / "tests/bench/site_step.py"), str(BIN / "stack_probe.so"), "101"],
        NULL_DRIVER,
    )
    results |= measure([CALLS, "blocks"], NULL_DRIVER) | measure([CALLS, "streams", "endurance"], NULL_DRIVER)
    results |= measure([CALLS, "batch"], {**GUARDED, "LD_LIBRARY_PATH": str(ROOT / "build/sim")})
    for name in ("hot", "random", "threads", "pool", "launch"):
        results |= at_both_levels([CALLS, name], NULL_DRIVER)
    for work, target, name in [
        ("a kernel launch of two pointers", "+50; standard +600", "launches"),
        ("a valid copy, 4 hot ranges among 10,000", "+200; standard +350", "copies"),
    ]:
        yield work, target, f"{instructions_added(name, COPIES)}; standard {instructions_added(name, {})}", ""
    for work, target, name in [
        ("the same", "about +25 ns", "hot"),
        ("a valid copy, random among 1,000,000 ranges", "+400 ns", "random"),
        ("the same, when it is the range's first write", "", "random-first"),
        ("1 thread copying, in processor time", "", "one-thread"),
        ("16 threads copying", "1.5x that of 1", "threads"),
        ("16 threads copying while another allocates", "1.5x that of 1", "threads-allocating"),
        ("pool allocate and free, 16 frames kept", "+1 µs", "pool"),
        ("a kernel launch of two pointers", "+10 ns; standard +100 ns", "launch"),
        ("a launch at standard, in turn on 10 streams", "", "streams-10"),
        ("the same on 1,000 streams", "that of 10", "streams-1000"),
        ("a native site, among 512", "", "site-native"),
        ("a Python site, 2 frames below the user's line", "", "site-python-near"),
        ("a Python site, 29 frames below it", "", "site-python-far"),
        ("a block made or ended, with its native site", "+150 ns", "block"),
        ("the same, where blocks of other sizes were", "+150 ns", "block-split"),
        ("the same, with a Python line 2 frames out", "+150 ns", "block-python-near"),
        ("the same, with a Python line 29 frames out", "+150 ns", "block-python-far"),
        ("a valid copy, 4 hot blocks among 1,000,000", "", "block-copy"),
        ("a process that uses no GPU", "+0.5 ms", "start"),
        ("judging and planning 10^9 rows over 100 mappings", "100 µs", "plan"),
        ("repairing a batch of 1,000 sparse copies, on the simulator", "", "batch-1000"),
        ("the same with 10,000", "10x that of 1,000", "batch-10000"),
    ]:
        yield work, target, by_level(added, results, name), ""
    for work, name in [
        ("nearest ranges from 4,000 ended ones, against 400", "nearest"),
        ("10,000 IPC imports, against 1,000", "imports"),
    ]:
        yield work, "about 10x", ratio(results, name), f"the smaller {bare(results, name)}"
    yield "the last tenth of 100 million calls, against the first", "1x", ratio(results, "endurance"), ""
    for first, last in results.get("endurance-bytes", []):
        yield "memory gained from that first tenth to the last", "0", f"{(last - first) / 1024:.0f} KiB", ""
    for what, target, name in [("ranges", "256 B", "bytes"), ("blocks", "200 B", "block-bytes")]:
        for own, total in results.get(name, []):
            yield f"memory for each of 1,000,000 {what}", target, f"{total - own:.0f} B", ""


def report_rows() -> Iterator[Row]:
    command = [sys.executable, str(ROOT / "tests/bench/reports.py"), str(ROOT / "build/bin/memguard")]
    for one in map(json.loads, run(command, {}).stdout.splitlines()):
        figure = f"{one['seconds']:.1f} s, {one['megabytes']:.0f} MB"
        yield f"a report of {one['sites']:,} sites as {one['form']}", "256 MB", figure, ""


def gpu_rows() -> Iterator[Row]:
    results = at_both_levels([CALLS, "hot", "pool", "launch"], GUARDED) | measure([CALLS, "repair"], GUARDED)
    deep = measure([CALLS, "hot", "launch"], GUARDED | DEEP)
    sanitized: Results = {}
    if shutil.which("compute-sanitizer"):
        sanitized = measure(["compute-sanitizer", CALLS, "hot", "pool"], {})
    for work, target, name, figure in [
        ("GPU: a 64 B upload, 4 hot ranges among 10,000", "1.03x", "hot", ratio),
        ("GPU: pool allocate and free, 16 frames kept", "+1 µs", "pool", added),
        ("GPU: a kernel launch of two pointers", "+10 ns; standard +100 ns", "launch", added),
        ("GPU: repair of 1,024 sparse rows of 4 KiB, to device", "1.5x", "repair-device", ratio),
        ("GPU: the same, to pinned memory", "1.5x", "repair-pinned", ratio),
        ("GPU: the same, to pageable memory", "1.5x", "repair-pageable", ratio),
    ]:
        beside = f"; compute-sanitizer {bare(sanitized, name)}" if name in sanitized else ""
        at_deep = f"; deep {figure(deep, name)}" if name in deep else ""
        yield work, target, by_level(figure, results, name) + at_deep, f"bare {bare(results, name)}{beside}"


def main() -> None:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    gpu = run(query, {}).stdout.strip() if shutil.which("nvidia-smi") else ""
    print(
        f"{processor[1] if processor else 'unknown processor'}, {os.cpu_count()} cores; {gpu or 'no GPU'}\n"
    )
    print("| Work | Target | Median (quartiles) | For comparison |\n|---|---|---|---|")
    for rows in [own_cost_rows, report_rows] + ([gpu_rows] if gpu else []):
        for row in rows():
            print("| " + " | ".join(row) + " |", flush=True)
    if gpu and importlib.util.find_spec("torch"):
        print(flush=True)
        subprocess.run([sys.executable, ROOT / "tools/bench_torch.py"], check=True)


if __name__ == "__main__":
    main()
