"""Who has the memory: failed allocations, peaks, `inspect`'s holders, `metrics`, and the end by SIGTERM."""

import json
import re
import signal
import subprocess
import sys

import harness
import pytest
from command_support import (
    GRID,
    MIB,
    line_of,
    log_bytes,
    memguard,
    place,
    record,
    record_grid,
    report,
    started,
    tables_of,
)

GUARDED = {"LD_PRELOAD": harness.PRELOAD, "MEMGUARD_LOG": "log.jsonl"}
GIB = 1024 * MIB
RESULTS = ("grid.cpp", line_of("// results"))
WEIGHTS = ("grid.cpp", line_of("// weights"))
# A real driver takes 50 ms to turn down each of them.
PROBES = 40 if harness.REAL_DRIVER else 1000
# A pool of 64 MiB, of which one line keeps a tensor in each step. Then the pool cannot grow.
TRAINING = """\
import ctypes as c
cuda, own = c.CDLL("libcuda.so.1"), c.CDLL(None)
context, pool, more = c.c_void_p(), c.c_uint64(), c.c_uint64()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0), cuda.cuCtxSetCurrent(context)
assert cuda.cuMemAlloc_v2(c.byref(pool), c.c_size_t(64 << 20)) == 0
def tensor(at): own.memguard_block_made(c.c_uint64(pool.value + (at << 20)), c.c_size_t(1 << 20), None)
for step in range(240):
    tensor(step // 6) if step % 2 else tensor(step // 6 + 0)
    if step % 6 != 5: own.memguard_block_ended(c.c_uint64(pool.value + (step // 6 << 20)))
raise SystemExit(cuda.cuMemAlloc_v2(c.byref(more), c.c_size_t(1 << 44)))
"""


def inspect(*arguments):
    done = memguard("inspect", "--format", "json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.simulator
def test_a_failed_allocation_blames_the_site_that_grew(tmp_path):
    with started(GRID, "column", "wait", cwd=tmp_path, env=GUARDED | {"MEMGUARD_LOG": "none"}) as (
        _,
        neighbour,
    ):
        log, _ = record_grid(tmp_path, "train")
    got = report(log, status=0)
    (failed,) = got["memory"]
    assert (failed["call"], failed["requested"], failed["device"], failed["count"]) == (
        "cuMemAlloc",
        2 * GIB,
        0,
        1,
    )
    assert failed["total"] == 80 * GIB and failed["free"] == failed["total"] - failed["held_bytes"] < 2 * GIB
    assert place(failed["location"]) == RESULTS
    holders = [
        (place(one["location"]), one["count"], one["bytes"], "growing" in one) for one in failed["holders"]
    ]
    assert holders[:2] == [(RESULTS, 39, 78 * GIB, True), (WEIGHTS, 4, 24 * MIB, False)]
    assert holders[2][1:] == (1, 4 * MIB, False)
    others = {other["pid"]: other["bytes"] for other in failed["others"]}
    # The list has the largest, and other tests may be running.
    assert others.get(neighbour) == 6 * MIB or (len(others) == 16 and min(others.values()) >= 6 * MIB)
    assert got["processes"][0]["pid"] not in others
    text = memguard("report", log).stdout
    assert re.search(rf"78 GiB +39 allocations +growing +train +grid.cpp:{RESULTS[1]}\n", text), text


def test_tensors_are_blamed_by_their_python_line_apart_from_the_cache(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    done = memguard("run", "--", sys.executable, "train.py", cwd=tmp_path)
    assert done.returncode == 2, done.stderr
    assert re.search(
        r"40 MiB +40 blocks +growing +tensor +train.py:6\n +24 MiB +cached by a pool\n", done.stderr
    ), done.stderr


@pytest.mark.exclusive
def test_run_shows_a_failed_allocation_only_if_the_program_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBES", str(PROBES))
    recovered = memguard("run", "--exitcode", "9", "--", GRID, "probe", cwd=tmp_path)
    assert recovered.returncode == 0 and "failed" not in recovered.stderr and not list(tmp_path.iterdir())
    failed = memguard("run", "--", GRID, "probe", "fail", cwd=tmp_path)
    assert failed.returncode == 3
    assert f"cuMemAlloc of 16 TiB failed on device 0, {PROBES:,} times" in failed.stderr
    assert "memguard report memguard." in failed.stderr and len(list(tmp_path.iterdir())) == 1


@pytest.mark.exclusive
def test_failed_allocations_are_folded_and_are_no_findings():
    run = harness.guarded(GRID, "probe", env={"PROBES": PROBES})
    counts = [one["count"] for one in run.records("memory")]
    assert set(counts) >= {1, 2, 32, PROBES} and len(counts) < (PROBES if harness.REAL_DRIVER else 20)
    assert (run.status, run.findings, run.stderr) == (0, [], "")


@pytest.mark.simulator
def test_the_summary_has_the_peak_and_a_reset_hides_no_leak(tmp_path):
    log, _ = record_grid(tmp_path, "train", "reset")
    got = report(log)
    (peak,) = got["processes"][0]["peaks"]
    assert (peak["device"], peak["bytes"]) == (0, 78 * GIB + 28 * MIB)
    assert [place(one["location"]) for one in peak["holders"][:2]] == [RESULTS, WEIGHTS]
    assert (got["held"][0]["bytes"], got["held"][0]["reset"], got["totals"]["held_bytes"]) == (
        78 * GIB,
        True,
        peak["bytes"],
    )
    assert "39 allocations, never freed before a reset" in memguard("report", log).stdout
    timeline = got["processes"][0]["timeline"]
    assert place(timeline["sites"][0]["location"]) == RESULTS
    assert 2 < len(timeline["samples"]) <= 64 and timeline["samples"][-1]["total"] == 0
    assert max(sample["bytes"][0] for sample in timeline["samples"]) == 78 * GIB


def test_what_was_freed_before_a_reset_is_no_leak():
    summary = harness.guarded(GRID, "correct", "reset").summary
    assert (summary["held"], summary["peaks"][0]["bytes"]) == ([], 4)


@pytest.mark.parametrize("form", ["text", "json", "sarif", "html"])
def test_absurd_memory_records_are_reported_all_the_same(form):
    most = 2**64 - 1
    holders = [dict(kind="<b>\x1b", bytes=most, count=most, growing=True), 7, {}]
    samples = [dict(time=most, total=most, bytes=[most] * 9), dict(time=0, total=0, bytes="x"), None]
    usage = dict(peaks=[dict(bytes=most, holders=holders)], timeline=dict(sites=holders * 4, samples=samples))
    failed = dict(call="<b>\x1b", stack=[], holders=holders, others=[dict(program="<b>\x1b"), 3])
    done = memguard(
        "report", "-f", form, stdin=log_bytes([record("memory", **failed, **usage), record("memory", 1)])
    )
    assert done.returncode == 0 and "\x1b" not in done.stdout and "nan" not in done.stdout, done.stderr
    assert form != "html" or "<b>\\" not in done.stdout


def test_inspect_opens_with_the_holders_and_gives_all_as_json(tmp_path):
    with started(GRID, "column", "layers", "stale", "wait", cwd=tmp_path, env=GUARDED) as (_, pid):
        text, got, listed = memguard("inspect", pid).stdout, inspect(pid), inspect()
    holders = text.split("\n\n")[1].splitlines()
    assert holders[0] == "Holders, the largest first" and re.match(
        r" +6 MiB +3 mappings +device 0 +Grid::Grid", holders[1]
    )
    assert re.match(
        r" +64 B +1 allocation +device 0 +Halo::exchange +grid.cpp:\d+ \(cudaMalloc\)$", holders[2]
    ), text
    assert [(one["kind"], one["bytes"]) for one in got["holders"]] == [("mapping", 6 * MIB), ("plain", 64)]
    assert (got["pid"], got["state"], got["held_bytes"]) == (pid, "running", 6 * MIB + 64)
    (freed,) = [one for one in got["ranges"] if one["size"] == 8 * MIB]
    assert place(got["stacks"][freed["ended"]]["location"]) == ("grid.cpp", line_of("cuMemFree(cache)"))
    assert pid in [table["pid"] for table in listed["tables"]]


def test_watching_shows_growth_until_the_process_ends(tmp_path):
    with started(GRID, "layers", "wait", "overrun", "wait", cwd=tmp_path, env=GUARDED) as (process, pid):
        command = [harness.COMMAND, "inspect", str(pid), "--watch", "--interval", "0.02", "-f", "json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watcher:
            readings = (
                [(one["bytes"], one["growth"]) for one in json.loads(line)["holders"]]
                for line in watcher.stdout
            )
            assert next(readings) == [(64, 0)]
            print(file=process.stdin, flush=True)
            assert next(reading for reading in readings if len(reading) == 2) == [(400, 400), (64, 0)]
            process.stdin.close()
            watcher.stdout.read()
        assert watcher.returncode == 0


def samples_of(text, pid):
    parser = pytest.importorskip("prometheus_client.parser")
    samples = [sample for family in parser.text_string_to_metric_families(text) for sample in family.samples]
    assert all(sample.name.startswith("memguard_") for sample in samples)
    return [sample for sample in samples if sample.labels.get("pid") == str(pid)]


@pytest.mark.simulator
def test_metrics_are_what_prometheus_reads(tmp_path):
    program = tmp_path / 'a "b\\c\nd'
    program.write_bytes(GRID.read_bytes())
    program.chmod(0o755)
    with started(program, "columns", "overrun", "probe", "wait", cwd=tmp_path, env=GUARDED | {"RANK": 5}) as (
        process,
        pid,
    ):
        samples = samples_of(memguard("metrics").stdout, pid)
        process.kill()
        process.wait()
        assert tables_of(pid) and samples_of(memguard("metrics").stdout, pid) == []
    assert {(sample.labels["rank"], sample.labels["program"]) for sample in samples} == {("5", program.name)}
    keys = ("device", "kind", "call", "rule", "action")
    assert {
        (one.name, *(one.labels[key] for key in keys if key in one.labels)): one.value for one in samples
    } == {
        ("memguard_memory_bytes", "0", "mapping"): 6 * MIB,
        ("memguard_memory_bytes", "0", "plain"): 400,
        ("memguard_calls_total", "copy"): 201,
        ("memguard_calls_total", "fill"): 3,
        ("memguard_calls_total", "allocation"): 4,
        ("memguard_calls_total", "free"): 0,
        ("memguard_findings_total", "sparse-span", "fixed"): 200,
        ("memguard_findings_total", "out-of-bounds", "refused"): 1,
        ("memguard_failed_allocations_total",): 1000,
    }
    assert re.fullmatch(r"GPU-\w{8}(-\w{4}){3}-\w{12}", samples[0].labels["uuid"])


def test_metrics_replace_their_file_in_one_step(tmp_path):
    output = tmp_path / "memguard.prom"
    output.write_text("old")
    with output.open() as reader:
        assert memguard("metrics", "--output", output).returncode == 0
        assert reader.read() == "old"
    assert "\nmemguard_processes " in output.read_text() and list(tmp_path.iterdir()) == [output]
    done = memguard("metrics", "--output", tmp_path / "absent/file")
    assert done.returncode == 2 and "No such file or directory" in done.stderr


@pytest.mark.parametrize("scene", ["wait", *["busy"] * 5])
def test_sigterm_leaves_the_totals_wherever_it_strikes(scene, tmp_path):
    with started(GRID, "columns", scene, cwd=tmp_path, env=GUARDED) as (process, _):
        process.terminate()
        assert process.wait(30) == -signal.SIGTERM
    got = report(tmp_path / "log.jsonl")
    (own,) = got["processes"]
    assert (own["signal"], own["exited"], own["fills"], got["totals"]["fixed"]) == ("SIGTERM", False, 3, 200)
    assert scene == "busy" or (own["copies"], own["held_bytes"], own["peaks"][0]["bytes"]) == (
        200,
        6 * MIB,
        6 * MIB,
    )
    assert "ended by SIGTERM; " in memguard("report", tmp_path / "log.jsonl").stdout


def test_a_programs_own_choice_for_sigterm_stands(tmp_path):
    with started(GRID, "column", "churn", cwd=tmp_path, env=GUARDED) as (process, _):
        process.terminate()
        assert process.wait(30) == 0


def test_an_ignored_sigterm_stays_ignored_across_exec(tmp_path):
    script = """
import ctypes, os, signal
ctypes.CDLL("libcuda.so.1").cuInit(0)
assert ctypes.CDLL(None).signal(signal.SIGTERM, ctypes.c_void_p(1)) == 0  # it looked like the default
os.kill(os.getpid(), signal.SIGTERM)
os.execv("/bin/sh", ["sh", "-c", "kill $$; exit 7"])
"""
    run = harness.guarded(sys.executable, "-c", script)
    assert run.status == 7 and not run.records("summary"), str(run)
