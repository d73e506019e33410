"""The PyTorch rows of tools/bench.

A process without memguard has none of its hooks, but differs from the next by chance. So each way gets
several processes, which take turns on the same two cores.
"""

import contextlib
import json
import math
import os
import select
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

STEPS = [sys.executable, str(Path(__file__).resolve().with_name("torch_steps.py"))]
# With more threads, each process would start a pool of compilers.
VARIABLES = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "OMP_NUM_THREADS": "1"}
WARM_UP_LIMIT, TURN_LIMIT = 120, 15  # seconds, after which a process is taken to hang
FEWEST_ROUNDS = 5
# Each row's title, target and steps in a turn. DDP is last, since its threads stay.
ROWS = {
    "training": ("a launch-bound training step", "1.03x", 6),
    "prefetch": ("the same with a prefetch stream", "1.03x", 6),
    "generation": ("one token of a small transformer", "1.03x", 10),
    "gpu_bound": ("a GPU-bound training step", "1.005x", 1),
    "graph": ("a replayed graph of 1,000 kernels", "1.005x", 5),
    "triton_add": ("a Triton add of 16M floats", "1.03x", 20),
    "triton_matmul": ("a Triton matmul of 2,048", "1.03x", 20),
    "race": ("a repaired race, against the program corrected by hand", "1.25x", 5),
    "llama": ("one token of transformers' Llama", "1.03x", 4),
    "compiled": ("the launch-bound step under torch.compile", "1.03x", 6),
    "ddp": ("the launch-bound step under DDP", "1.03x", 6),
}


@dataclass
class Way:
    """A column of the table."""

    name: str
    variables: dict[str, str] = field(default_factory=dict)
    launcher: list[str] = field(default_factory=list)
    slow: bool = False  # so much that one process and a few steps will do


class Worker:
    def __init__(self, way: Way, folder: Path) -> None:
        self.way, self.folder = way, folder
        self.start()

    def start(self) -> None:
        with open(self.folder / "stderr", "w") as errors:
            self.process = subprocess.Popen(
                [*self.way.launcher, *STEPS],
                env=os.environ | VARIABLES | self.way.variables,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                start_new_session=True,
            )

    def stop(self, patience: float = 0) -> None:
        self.process.stdin.close()
        try:
            self.process.wait(patience)
        except subprocess.TimeoutExpired:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def ask(self, name: str, steps: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{name} {steps}\n".encode())

    def answer(self, deadline: float) -> float:
        """Not a number if the step has failed, or the process has ended or hangs."""
        output = self.process.stdout
        while select.select([output], [], [], max(deadline - time.monotonic(), 0))[0] and (
            line := output.readline()
        ):
            with contextlib.suppress(ValueError):  # a launcher's own line
                return float(line)
        self.stop()
        return math.nan

    def confine(self, cores: set[int]) -> None:
        pid, children = self.process.pid, []
        with contextlib.suppress(OSError):
            children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        for process in [pid, *children]:
            for thread in Path(f"/proc/{process}/task").glob("*"):
                with contextlib.suppress(OSError):
                    os.sched_setaffinity(int(thread.name), cores)

    def verdicts(self) -> set[str]:
        lines = [line for log in self.folder.glob("*.jsonl") for line in log.read_text().split("\n")[:-1]]
        return {
            f"{one['action']} {one['rule']}" for one in map(json.loads, lines) if one["type"] == "finding"
        }


def take_turns(name: str, workers: list[Worker], seconds: float) -> dict[Worker, list[float]]:
    """The times of each worker's turns. One that fails is left out, and the first such is explained."""
    cores = os.sched_getaffinity(0)
    for worker in workers:
        if worker.process.poll() is not None:
            worker.start()
        worker.confine(cores)
        worker.ask(name, 1)
    deadline = time.monotonic() + WARM_UP_LIMIT
    turns = {worker: [] for worker in workers if not math.isnan(worker.answer(deadline))}
    for worker in turns:
        worker.confine(set(sorted(cores)[-3::2]))
    rounds, end = 0, time.monotonic() + seconds
    while turns and (rounds < FEWEST_ROUNDS or time.monotonic() < end):
        for worker in [worker for worker in turns if not worker.way.slow or rounds < 3]:
            worker.ask(name, max(ROWS[name][2] // 4, 1) if worker.way.slow else ROWS[name][2])
            turns[worker].append(worker.answer(time.monotonic() + TURN_LIMIT))
            if math.isnan(turns[worker][-1]):
                del turns[worker]
        rounds += 1
    if failed := [worker for worker in workers if worker not in turns]:
        errors = (failed[0].folder / "stderr").read_text(errors="replace")[-1000:]
        print(
            f"bench: {name} failed or hung in {len(failed)} processes. One, {failed[0].way.name}:\n{errors}",
            file=sys.stderr,
        )
    return turns


def typical_times(turns: dict[Worker, list[float]]) -> dict[Worker, float]:
    """Each worker's median turn, once the drift that all share from round to round is taken out."""
    quick = [times for worker, times in turns.items() if not worker.way.slow] or turns.values()
    pace = [statistics.median(times) for times in zip(*quick, strict=True)]
    return {
        worker: statistics.median(pace) * statistics.median(a / b for a, b in zip(times, pace, strict=False))
        for worker, times in turns.items()
    }


def average(times: list[float]) -> tuple[float, float]:
    """The mean without the two extremes, and its standard error as a share of it."""
    if len(times) < 4:
        return statistics.median(times), math.nan
    kept = sorted(times)[1:-1]
    mean = statistics.fmean(kept)
    return mean, statistics.stdev([kept[0], *kept, kept[-1]]) * math.sqrt(len(times)) / len(kept) / mean


def cells(ways: list[Way], times: dict[Worker, float]) -> list[str]:
    groups = [[took for worker, took in times.items() if worker.way is way] for way in ways]
    if not groups[0]:
        return ["failed"] * len(ways)
    bare, bare_error = average(groups[0])

    def compared(group: list[float]) -> str:
        took, error = average(group)
        margin = (
            "" if math.isnan(error + bare_error) else f" ±{took / bare * math.hypot(error, bare_error):.3f}"
        )
        return f"{took / bare:.{3 if took < 2 * bare else 1}f}x{margin}"

    return [f"{bare / 1e6:.2f} ms", *(compared(group) if group else "failed" for group in groups[1:])]


def sanitizers() -> list[Way]:
    ways = [Way("TORCH_CUDA_SANITIZER=1", {"TORCH_CUDA_SANITIZER": "1"}, slow=True)]
    if shutil.which("compute-sanitizer"):
        ways.append(Way("compute-sanitizer", launcher=["compute-sanitizer"], slow=True))
    return ways


def print_table(names: list[str], others: list[Way], processes: int | None, seconds: float) -> None:
    ways = [Way("bare"), *others]
    # All warm up at once, and each has a context on the GPU.
    processes = processes or max(4, min(8, 20 // sum(not way.slow for way in ways)))
    print("| PyTorch | Target | " + " | ".join(way.name for way in ways) + " |")
    print("|---" * (len(ways) + 2) + "|", flush=True)
    workers: list[Worker] = []
    with tempfile.TemporaryDirectory() as root:
        try:
            for way in [way for i in range(processes) for way in ways if i == 0 or not way.slow]:
                workers.append(Worker(way, Path(tempfile.mkdtemp(dir=root))))
            seen: set[str] = set()
            for name in names:
                row = cells(ways, typical_times(take_turns(name, workers, seconds)))
                print("| " + " | ".join([*ROWS[name][:2], *row]) + " |", flush=True)
                logged = {f"{worker.way.name}: {one}" for worker in workers for one in worker.verdicts()}
                if logged - seen and name != "race":
                    print(f"bench: {name} had findings; {'; '.join(sorted(logged - seen))}", file=sys.stderr)
                seen |= logged
        finally:
            for worker in workers:
                worker.process.stdin.close()
            deadline = time.monotonic() + 5
            for worker in workers:
                worker.stop(max(deadline - time.monotonic(), 0))
