"""Runs the benchmarks from the binaries in build/ and prints their tables. tools/bench starts it."""

import argparse
import functools
import importlib.util
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import counting
import torch_table
from torch_table import Way

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
BIN = BUILD / "tests/bin"
CALLS = str(BIN / "bench_calls")
COMMAND = str(BUILD / "bin/memguard")
LIBRARY = str(BUILD / "lib/libmemguard.so")
NULL_DRIVER, SIMULATOR = str(BIN / "null_driver"), str(BUILD / "sim")
RUN_LIMIT = 90  # seconds
LEVELS = {
    "copies": Way("copies", {"LD_PRELOAD": LIBRARY, "MEMGUARD_LEVEL": "copies"}),
    "standard": Way("standard", {"LD_PRELOAD": LIBRARY, "MEMGUARD_LEVEL": "standard"}),
    "deep": Way("deep", launcher=[COMMAND, "run", "--level=deep", "--"]),
}
# The ways that a row is measured in. A variant goes wherever `standard` does.
STANDARD, BELOW_DEEP, EVERY_LEVEL = ("standard",), ("copies", "standard"), (*LEVELS, "compute-sanitizer")

Records = dict[str, dict[str, list[float]]]  # by name: the `bare` and the `guarded` samples, taken in turn


@dataclass
class Row:
    name: str
    title: str
    target: str
    figure: Callable[[Way], str]
    levels: tuple[str, ...] = STANDARD


@functools.cache
def output_of(command: tuple[str, ...], variables: tuple[tuple[str, str], ...] = ()) -> list[dict]:
    """The lines of JSON that a program prints before it ends, fails or hangs."""
    # The log is written, as it is in use, and thrown away.
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            ["timeout", str(RUN_LIMIT), "env", *map("=".join, variables), *command],
            cwd=folder,
            capture_output=True,
            text=True,
        )
    if done.returncode != 0:
        print(f"bench: {shlex.join(command)} gave {done.returncode}:\n{done.stderr[-1000:]}", file=sys.stderr)
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def program(
    *command: str, driver: str | None = NULL_DRIVER, preload: bool = True
) -> Callable[[Way], Records]:
    def records(way: Way) -> Records:
        variables = (way.variables if preload else {}) | ({"LD_LIBRARY_PATH": driver} if driver else {})
        return {one["name"]: one for one in output_of((*way.launcher, *command), tuple(variables.items()))}

    return records


def process_starts(way: Way) -> Records:
    def start(variables: dict[str, str]) -> float:
        before = time.perf_counter_ns()
        os.waitpid(os.posix_spawnp("true", ["true"], variables), 0)
        return time.perf_counter_ns() - before

    bare, guarded = zip(*((start({}), start(way.variables)) for _ in range(501)), strict=True)
    return {"start": {"bare": list(bare), "guarded": list(guarded)}}


def duration(nanoseconds: float) -> str:
    scale, unit = (
        (1e6, "ms") if abs(nanoseconds) >= 1e6 else (1e3, "µs") if abs(nanoseconds) >= 1e3 else (1, "ns")
    )
    return f"{nanoseconds / scale:.3g} {unit}"


def spread(record: dict[str, list[float]], compare: Callable[[float, float], float], show: Callable) -> str:
    low, middle, high = statistics.quantiles(map(compare, record["bare"], record["guarded"]), n=4)
    return f"{show(middle)} ({show(low)} to {show(high)})"


def added(records: Records, name: str) -> str:
    return spread(records[name], lambda bare, guarded: guarded - bare, duration)


def ratio(records: Records, name: str) -> str:
    times = spread(records[name], lambda bare, guarded: guarded / bare, "{:.3f}x".format)
    return f"{times} of {duration(statistics.median(records[name]['bare']))}"


def against_one_stream(records: Records, name: str) -> str:
    one, many = (statistics.median(records[key]["guarded"]) for key in ("slices-1", name))
    bare = statistics.median(records[name]["bare"])
    return f"{many / one:.2f}x: {duration(many)} against {duration(one)}; bare {duration(bare)}"


def bytes_added(records: Records, name: str) -> str:
    return f"{records[name]['guarded'][0] - records[name]['bare'][0]:,.0f} B"


def timed(name, title, target, source, show=added, levels=STANDARD) -> Row:
    def figure(way: Way) -> str:
        records, key = source(way), name.removeprefix("gpu-")
        if key not in records:
            return "not measured"
        # A sanitizer is on both sides.
        alone = way.name == "compute-sanitizer"
        return f"{duration(statistics.median(records[key]['bare']))} in all" if alone else show(records, key)

    return Row(name, title, target, figure, levels)


def count_rows() -> list[Row]:
    def instructions(work: str, variables: dict[str, str]) -> Callable[[Way], str]:
        return lambda way: f"{counting.instructions(BUILD, work, way.variables | variables):,.0f}"

    def lines(work: str) -> Callable[[Way], str]:
        def figure(way: Way) -> str:
            code, data = counting.cache_lines(BUILD, work, way.variables)
            return f"{code + data:.0f}: {code:.0f} of code, {data:.0f} of data"

        return figure

    works = {
        "launch": "a launch of two pointers",
        "upload": "a blocking 64 B upload",
        "async-upload": "an asynchronous 64 B upload",
        "block": "a block made and ended",
        "gemm": "a GEMM on three blocks, with its launch",
    }
    rows = []
    for work, title in works.items():
        budget, figure = counting.INSTRUCTION_BUDGETS.get(work, ""), instructions(work, counting.NO_STACK)
        rows += [
            Row(
                f"instructions-{work}",
                f"instructions, with no stack: {title}",
                str(budget),
                figure,
                BELOW_DEEP,
            ),
            Row(f"stack-{work}", "the same with its stack", "", instructions(work, {})),
        ]
    return rows + [
        Row(f"lines-{work}", f"cache lines, with its stack: {works[work]}", "", lines(work))
        for work in ("launch", "block", "gemm")
    ]


def slice_rows(prefix: str, source: Callable[[Way], Records]) -> list[Row]:
    title = "streams copying their own slices of one allocation, far ahead of the GPU, against one"
    return [
        timed(f"{prefix}slices-{n}", f"{n} {title}", "1.5x", source, against_one_stream) for n in (16, 60)
    ]


def own_cost_rows() -> list[Row]:
    hot, random, threads, pool, launch, streams, blocks, slices, update, endurance = (
        program(CALLS, name)
        for name in "hot random threads pool launch streams blocks slices update endurance".split()
    )
    stacks, planner = (program(str(BIN / name), preload=False) for name in ("bench_stacks", "bench_planner"))
    python = program(sys.executable, str(HERE / "site_step.py"), str(BIN / "stack_probe.so"), "101")
    batch = program(CALLS, "batch", driver=SIMULATOR)
    at_both_levels = [
        ("hot", "a valid copy, 4 hot ranges among 10,000", "about +25 ns", hot),
        ("random", "a valid copy, random among 1,000,000 ranges", "+400 ns", random),
        ("random-first", "the same, when it is the range's first write", "", random),
        ("one-thread", "1 thread copying, in processor time", "", threads),
        ("threads", "16 threads copying", "1.5x that of 1", threads),
        ("threads-allocating", "16 threads copying while another allocates", "1.5x that of 1", threads),
        ("pool", "pool allocate and free, 16 frames kept", "+1 µs", pool),
        ("launch", "a launch of two pointers", "+10 ns; standard +100 ns", launch),
    ]
    at_standard = [
        ("streams-10", "a launch, in turn on 10 streams", "", streams),
        ("streams-1000", "the same on 1,000 streams", "that of 10", streams),
        ("update", "updating one node of 1,000, and launching", "", update),
        ("site-native", "a native site, among 512", "", stacks),
        ("site-python-near", "a Python site, 2 frames below the user's line", "", python),
        ("site-python-far", "a Python site, 29 frames below it", "", python),
        ("block", "a block made or ended, with its native site", "+150 ns", blocks),
        ("block-split", "the same, where blocks of other sizes were", "+150 ns", blocks),
        ("block-python-near", "the same, with a Python line 2 frames out", "+150 ns", python),
        ("block-python-far", "the same, with a Python line 29 frames out", "+150 ns", python),
        ("block-copy", "a valid copy, 4 hot blocks among 1,000,000", "", blocks),
        ("start", "a process that uses no GPU", "+0.5 ms", process_starts),
        ("plan", "judging and planning 10^9 rows over 100 mappings", "100 µs", planner),
        ("batch-1000", "repairing a batch of 1,000 sparse copies, on the simulator", "", batch),
        ("batch-10000", "the same with 10,000", "10x that of 1,000", batch),
        ("nearest", "nearest ranges from 4,000 ended ones, against 400", "about 10x", stacks, ratio),
        ("imports", "10,000 IPC imports, against 1,000", "about 10x", stacks, ratio),
        ("endurance", "the last tenth of 100 million calls, against the first", "1x", endurance, ratio),
        ("endurance-bytes", "memory gained from that first tenth to the last", "0", endurance, bytes_added),
        ("bytes", "memory for each of 1,000,000 ranges", "256 B", random, bytes_added),
        ("block-bytes", "memory for each of 1,000,000 blocks", "200 B", blocks, bytes_added),
    ]
    rows = [timed(*row, levels=BELOW_DEEP) for row in at_both_levels] + slice_rows("", slices)
    return rows + [timed(*row) for row in at_standard]


def report_rows() -> list[Row]:
    def row(sites: int, form: str) -> Row:
        def figure(_: Way) -> str:
            (one,) = output_of((sys.executable, str(HERE / "reports.py"), COMMAND, str(sites), form))
            return f"{one['seconds']:.1f} s, {one['megabytes']:.0f} MB"

        return Row(f"{form}-{sites}", f"a report of {sites:,} sites as {form}", "256 MB", figure)

    return [row(sites, form) for sites in (10_000, 100_000) for form in ("text", "json", "sarif", "html")]


def gpu_rows() -> list[Row]:
    hot, pool, launch, slices, beside, update, repair = (
        program(CALLS, name, driver=None) for name in "hot pool launch slices beside update repair".split()
    )
    sparse = "repair of 1,024 sparse rows of 4 KiB, to"
    return [
        timed("gpu-hot", "a 64 B asynchronous upload, 4 hot ranges", "1.03x", hot, ratio, EVERY_LEVEL),
        timed("gpu-pool", "pool allocate and free, 16 frames kept", "+1 µs", pool, added, EVERY_LEVEL),
        timed(
            "gpu-launch", "a launch of two pointers", "+10 ns; standard +100 ns", launch, added, (*LEVELS,)
        ),
        *slice_rows("gpu-", slices),
        timed("gpu-beside", "a batch of 10,000 copies beside another stream's", "1.3x", beside, ratio),
        timed("gpu-update", "updating one node of 1,000, and launching", "1.2x", update, ratio),
        *(
            timed(f"gpu-repair-{place}", f"{sparse} {place} memory", "1.5x", repair, ratio)
            for place in ("device", "pinned", "pageable")
        ),
    ]


SECTIONS = {
    "counts": ("Added by memguard", count_rows()),
    "own": ("On a driver that answers at once", own_cost_rows()),
    "reports": ("The command", report_rows()),
    "gpu": ("On the GPU", gpu_rows()),
}
NAMES = {name: [row.name for row in rows] for name, (_, rows) in SECTIONS.items()} | {
    "torch": list(torch_table.ROWS)
}


def print_table(heading: str, rows: list[Row], ways: list[Way], variants: list[Way], jobs: int) -> None:
    def cell(row: Row, way: Way) -> str:
        try:
            return row.figure(way) if way.name in row.levels or way in variants else ""
        except (RuntimeError, OSError, ValueError) as error:
            print(f"bench: {row.name}: {error}", file=sys.stderr)
            return "failed"

    ways = [way for way in ways if any(way.name in row.levels for row in rows)] + variants
    print(f"| {heading} | Target | " + " | ".join(way.name for way in ways) + " |")
    print("|---" * (len(ways) + 2) + "|")
    with ThreadPoolExecutor(jobs) as pool:
        for row, cells in zip(
            rows, pool.map(lambda row: [cell(row, way) for way in ways], rows), strict=True
        ):
            print("| " + " | ".join([row.title, row.target, *cells]) + " |", flush=True)


def variant(text: str) -> Way:
    variables = dict(LEVELS["standard"].variables)
    for word in shlex.split(text):
        if "=" in word:
            variables.update([word.split("=", 1)])
        elif Path(word).is_file():
            variables["LD_PRELOAD"] = os.path.abspath(word)
        else:
            raise argparse.ArgumentTypeError(f"{word} is neither VARIABLE=VALUE nor a library")
    return Way(text, variables)


def levels(text: str) -> list[Way]:
    if unknown := set(text.split(",")) - set(LEVELS):
        raise argparse.ArgumentTypeError(f"no level is named {unknown.pop()}")
    return [LEVELS[name] for name in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/bench",
        description="Times are medians, with their quartiles. PyTorch's ratios have their standard error.",
        epilog="\n".join(f"{section}: {' '.join(rows)}" for section, rows in NAMES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="sections and rows, as below; by default all that can run")
    add("--levels", type=levels, default=",".join(LEVELS), help="by default %(default)s")
    add(
        "--variant",
        type=variant,
        action="append",
        default=[],
        metavar="'VARIABLE=VALUE|LIBRARY ...'",
        help="one more column: `standard` with these variables, or from this library",
    )
    add("--sanitizers", action="store_true", help="columns for compute-sanitizer and PyTorch's sanitizer")
    add("--processes", type=int, help="PyTorch processes for each column; by default 4 to 8")
    add("--seconds", type=float, default=4, help="how long each PyTorch row is timed; by default %(default)s")
    arguments = parser.parse_args()
    if unknown := set(arguments.names).difference(NAMES, *NAMES.values()):
        parser.error(f"no section or row is named {unknown.pop()}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    status, gpu = subprocess.getstatusoutput(
        "nvidia-smi --query-gpu=name,driver_version --format=csv,noheader"
    )
    gpu = gpu if status == 0 else ""
    print(f"{processor[1] if processor else 'unknown processor'}, {os.cpu_count()} cores; {gpu or 'no GPU'}")
    can_run = {
        "counts": shutil.which("valgrind"),
        "gpu": gpu,
        "torch": gpu and importlib.util.find_spec("torch"),
    }
    wanted = arguments.names or [section for section in NAMES if can_run.get(section, True)]
    ways = arguments.levels + (torch_table.sanitizers() if arguments.sanitizers else [])
    for section, names in NAMES.items():
        if not (chosen := [name for name in names if section in wanted or name in wanted]):
            continue
        print()
        start = time.monotonic()
        if section == "torch":
            torch_table.print_table(chosen, ways + arguments.variant, arguments.processes, arguments.seconds)
        else:
            heading, rows = SECTIONS[section]
            # Neither callgrind's counts nor a report's processor time need the machine to themselves.
            jobs = len(os.sched_getaffinity(0)) if section in ("counts", "reports") else 1
            print_table(heading, [row for row in rows if row.name in chosen], ways, arguments.variant, jobs)
        print(f"\n{section} took {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
