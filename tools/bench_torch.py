"""The PyTorch rows of tools/bench: `bench_torch.py [NAME...]`.

A process without memguard has none of its hooks, but differs from the next by chance. So each way gets
several processes, which take turns on the same two cores.
"""

import contextlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STEPS = [sys.executable, str(ROOT / "tests/bench/torch_steps.py")]
RUN = [str(ROOT / "build/bin/memguard"), "run", "--verbosity=quiet"]
ROUNDS = 24
PROCESSES = 6
# Each way's command, and how many processes it gets.
WAYS = {
    "bare": (STEPS, PROCESSES),
    "bare again": (STEPS, PROCESSES),
    "copies": ([*RUN, "--level=copies", "--", *STEPS], PROCESSES),
    "standard": ([*RUN, "--level=standard", "--", *STEPS], PROCESSES),
    "deep": ([*RUN, "--level=deep", "--", *STEPS], 1),
}
SANITIZERS = {
    "compute-sanitizer": ["compute-sanitizer", *STEPS],
    "TORCH_CUDA_SANITIZER=1": ["env", "TORCH_CUDA_SANITIZER=1", *STEPS],
}
# Each work's title and steps in a turn.
WORKS = {
    "training": ("a launch-bound training step", 8),
    "prefetch": ("the same with a prefetch stream", 8),
    "generation": ("one token of a small transformer", 12),
    "gpu_bound": ("a GPU-bound training step", 1),
    "graph": ("a replayed graph of 1,000 kernels", 5),
    "race": ("a repaired race, against the program corrected by hand", 5),
    "ddp": ("the launch-bound step under DDP", 8),
}


class Worker:
    def __init__(self, command: list[str], stack: contextlib.ExitStack) -> None:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        pipe = subprocess.PIPE
        self.process = stack.enter_context(
            subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True)
        )

    def ask(self, name: str, steps: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            print(name, steps, file=self.process.stdin, flush=True)

    def answer(self) -> float:
        """Not a number if the process has ended."""
        return next(
            (float(line.split()[1]) for line in self.process.stdout or [] if line.startswith("took ")),
            float("nan"),
        )

    def time(self, name: str, steps: int) -> float:
        self.ask(name, steps)
        return self.answer()

    def confine(self, cores: set[int]) -> None:
        pid = self.process.pid
        for process in [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]:
            for thread in Path(f"/proc/{process}/task").glob("*"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)


def measure(name: str, ways: dict[str, list[Worker]]) -> dict[str, float]:
    """For each way, the median over its processes of their median turns."""
    cores = os.sched_getaffinity(0)
    workers = [worker for group in ways.values() for worker in group]
    for worker in workers:
        worker.confine(cores)
        worker.ask(name, 1)
    for worker in workers:
        worker.answer()
        worker.confine(set(sorted(cores)[-3::2]))
    turns: dict[Worker, list[float]] = {worker: [] for worker in workers}
    mixed = [
        group[i] for i in range(PROCESSES) for way, group in ways.items() if way in WAYS and i < len(group)
    ]
    for worker in mixed * ROUNDS + [ways[way][0] for way in SANITIZERS if way in ways] * 2:
        turns[worker].append(worker.time(name, WORKS[name][1] if worker in mixed else 1))
    return {
        way: statistics.median(statistics.median(turns[worker]) for worker in group)
        for way, group in ways.items()
    }


def table(names: list[str]) -> Iterator[str]:
    with contextlib.ExitStack() as stack:
        ways = {way: [Worker(command, stack) for _ in range(count)] for way, (command, count) in WAYS.items()}
        ways |= {
            way: [Worker(command, stack)] for way, command in SANITIZERS.items() if shutil.which(command[0])
        }
        yield "| PyTorch | " + " | ".join(ways) + " |\n" + "|---" * (len(ways) + 1) + "|"
        for name in names:
            times = measure(name, ways)
            bare = times.pop("bare")
            ratios = " | ".join(f"{time / bare:.{3 if time < 2 * bare else 1}f}x" for time in times.values())
            yield f"| {WORKS[name][0]} | {bare / 1e6:.2f} ms | {ratios} |"


if __name__ == "__main__":
    for row in table(sys.argv[1:] or list(WORKS)):
        print(row, flush=True)
