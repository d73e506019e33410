"""Runs the memguard command, and makes up logs for it."""

import contextlib
import json
import subprocess
from pathlib import Path

import harness

HERE = Path(__file__).parent
FIXTURE = HERE / "data" / "version-1.jsonl"
GRID = harness.PROGRAMS / "grid"
MIB = 1 << 20


def memguard(*args, cwd=None, env=None, stdin=None, command=harness.COMMAND, under=()):
    """The finished process, with its output as text. `stdin` is bytes."""
    done = subprocess.run(
        [str(word) for word in (*under, command, *args)],
        cwd=cwd,
        env=harness.environment(env),
        capture_output=True,
        timeout=120,
        **({"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}),
    )
    # Strict: whatever a log holds, the command writes valid UTF-8.
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def report(*args, status=None, **keywords):
    """The JSON report."""
    done = memguard("report", "--format", "json", *args, **keywords)
    assert done.returncode in ((0, 1) if status is None else (status,)), done.stderr
    return json.loads(done.stdout)


def counts(document):
    return [(site["rule"], site["action"], site["count"]) for site in document["findings"]]


def record_grid(folder, *scenes, program=GRID, env=None):
    """Runs scenes of grid.cpp under memguard; gives the log and the facts that the program printed."""
    run = harness.guarded(program, *scenes, folder=folder, env=env)
    assert run.log, run
    return folder / harness.LOG_NAME, run.facts


def line_of(text, source=HERE / "grid.cpp"):
    (number,) = [n for n, line in enumerate(source.read_text().splitlines(), 1) if text in line]
    return number


def place(frame):
    return Path(frame["file"]).name, frame["line"]


@contextlib.contextmanager
def started(*command, cwd, env=None):
    """A process that has printed `ready=PID`, and that pid. Afterwards it is killed, and its table goes."""
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=cwd,
        env=harness.environment(env),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        pid = next(int(line[len("ready=") :]) for line in process.stdout if line.startswith("ready="))
        try:
            yield process, pid
        finally:
            process.kill()
            for table in tables_of(pid):
                table.unlink(missing_ok=True)


def tables_of(pid):
    return list(Path("/dev/shm").glob(f"memguard.{pid}.*"))


def frame(function="solve", file="/src/solver.cpp", line=7, module="/opt/app", offset=0x1234):
    return dict(module=module, build_id="ab12", offset=hex(offset), function=function, file=file, line=line)


def record(kind, rank=0, **keys):
    origin = dict(run=f"{rank + 1:016x}", pid=1000 + rank, host=f"node{rank // 8}", rank=rank)
    return {"v": 1, "type": kind, **origin, "time": 1_700_000_000_000_000 + rank, **keys}


def finding(rank=0, site=1, rule="overlap", action="fixed", first=True, **keys):
    detail = {"message": ["what happened"], "stack": [frame(offset=0x1000 + site)]} if first else {}
    return record("finding", rank, rule=rule, action=action, call="cuMemcpy", site=site, **(detail | keys))


def log_bytes(records):
    return b"".join(json.dumps(one, separators=(",", ":")).encode() + b"\n" for one in records)


def fixture_records():
    return harness.parse_log(FIXTURE.read_bytes())


def job_records(ranks=64):
    """The fixture's process as every rank of a job. Only rank 37 uses freed memory, and it dies of that."""
    records = []
    for rank in range(ranks):
        for one in fixture_records():
            rule = one.get("rule", "sparse-span")
            if (rule == "use-after-free" and rank != 37) or (rule == "out-of-bounds" and rank % 8 != 7):
                continue
            if one["type"] != "summary" or rank != 37:
                records.append(one | record(one["type"], rank))
    return records
