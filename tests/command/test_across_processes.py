"""IPC orphans, ranks, and Python stacks: from the library to the report."""

import re
import sys

import harness
import pytest
from command_support import GRID, HERE, counts, line_of, memguard, record_grid, report, tables_of
from harness import tool

PAIR = HERE / "ipc_pair.cpp"


def share(fate, folder, **options):
    run = harness.guarded("ipc_pair", fate, folder=folder, **options)
    for table in tables_of(run.facts["exporter"]):
        table.unlink(missing_ok=True)
    assert (run.status, run.facts["before"], run.facts["before_byte"]) == (0, 0, 0x5A), run
    return run


def test_a_buffer_that_its_exporter_keeps_is_no_orphan(tmp_path):
    run = share("keeps", tmp_path)
    assert (run.verdicts, run.facts["after"], run.facts["after_byte"]) == ([], 0, 0x5A), run


@pytest.mark.parametrize("fate", ["frees", "exits", "killed"])
def test_an_orphan_names_its_exporter(fate, tmp_path):
    run = share(fate, tmp_path)
    assert run.verdicts == [("ipc-orphan", "reported")], run
    assert run.findings[0]["pid"] == run.facts["importer"]
    assert str(run.facts["exporter"]) in " ".join(run.findings[0]["message"])
    # It is only reported: the call goes as it would without memguard.
    assert run.facts["after"] == harness.bare("ipc_pair", fate).facts["after"]

    text = memguard("report", tmp_path).stdout
    assert f"ipc_pair.cpp:{line_of('cuMemcpyDtoH', PAIR)}" in text
    assert (f"ipc_pair.cpp:{line_of('cuMemFree', PAIR)}" in text) == (fate == "frees")


@pytest.mark.parametrize("fate", ["keeps", "frees"])
def test_an_exporter_without_a_shared_table_is_not_taken_for_dead(fate, tmp_path):
    assert share(fate, tmp_path, table="private").verdicts == []


@pytest.mark.parametrize(
    ("env", "rank"),
    [
        ({}, None),
        ({"OMPI_COMM_WORLD_RANK": 3}, 3),
        ({"PMI_RANK": 4}, 4),
        ({"PMIX_RANK": 5}, 5),
        ({"SLURM_PROCID": 6}, 6),
        ({"RANK": 7, "LOCAL_RANK": 1}, 7),
        ({"SLURM_PROCID": 0, "RANK": 9}, 9),
        ({"SLURM_PROCID": 0, "OMPI_COMM_WORLD_RANK": 2}, 2),
        ({"RANK": "major"}, None),
    ],
)
def test_each_launchers_rank_reaches_the_report(env, rank, tmp_path):
    got = report(record_grid(tmp_path, "overrun", env=env)[0])
    assert got["processes"][0].get("rank") == rank
    assert got["findings"][0]["ranks"] == ([] if rank is None else [rank])


def mpirun(*flags):
    """Four ranks on this machine."""
    launcher = tool("mpirun.openmpi")
    local_only = ["--mca", "plm", "isolated", "--mca", "oob_tcp_if_include", "lo"]
    if ") 4." not in harness.bare(launcher, "--version").stdout:
        local_only = ["--prtemca", "plm_ssh_agent", "false"]
    return [launcher, "--allow-run-as-root", "--oversubscribe", "-np", "4", *local_only, *flags]


@pytest.mark.simulator
def test_memguard_inside_mpirun(tmp_path):
    done = memguard("run", "--log", "rank%r.jsonl", GRID, "columns", under=mpirun(), cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.count("column=0,2") == 4, done.stderr
    assert all(f"rank {rank}, 200 times" in done.stderr for rank in range(4))
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"rank{rank}.jsonl" for rank in range(4)]
    assert "ranks 0-3, 800 times" in memguard("report", tmp_path).stdout


@pytest.mark.simulator
def test_mpirun_inside_memguard(tmp_path):
    done = memguard("run", "--", *mpirun(), GRID, "columns", cwd=tmp_path)
    assert done.returncode == 0 and "ranks 0-3, 800 times" in done.stderr
    (shared,) = tmp_path.iterdir()
    assert report(shared)["totals"]["skipped_lines"] == 0


@pytest.mark.simulator
def test_logs_in_a_jobs_tagged_output(tmp_path):
    launcher = mpirun("--tag-output")
    if "--prtemca" in launcher:  # Open MPI 5 mixes the long lines of ranks that write at the same time
        launcher += ["flock", "turn", "sh", "-c", '"$@" && sleep 0.2', "sh"]
    done = memguard("run", "--log", "/dev/stdout", GRID, "overrun", under=launcher, cwd=tmp_path)
    assert re.search(r",3\]<stdout>: ?\{", done.stdout), done.stdout
    got = report(stdin=(done.stdout + done.stderr).encode())
    assert counts(got) == [("out-of-bounds", "refused", 4)] and got["findings"][0]["ranks"] == [0, 1, 2, 3]


SCRIPT = """\
import ctypes, sys, threading
# PyDLL keeps the interpreter's lock during a call, and CDLL lets go of it.
cuda = getattr(ctypes, sys.argv[1])("libcuda.so.1")
context, buffer = ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)

def upload():
    print(f"result={cuda.cuMemcpyHtoD_v2(buffer, bytes(512), ctypes.c_size_t(512))}")

def train():
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemAlloc_v2(ctypes.byref(buffer), ctypes.c_size_t(256))
    upload()

worker = threading.Thread(target=train)
worker.start()
while worker.is_alive():
    pass
"""


@pytest.mark.parametrize("loader", ["CDLL", "PyDLL"])
@pytest.mark.parametrize(
    "python",
    ["own", *(pytest.param(f"python3{minor}", marks=pytest.mark.simulator) for minor in (13, 14, 15))],
)
def test_a_finding_in_python_has_the_python_stack(python, loader, tmp_path):
    (tmp_path / "é€ train.py").write_text(SCRIPT)
    interpreter = sys.executable if python == "own" else harness.cached(python, "bin/python")
    done = memguard("run", interpreter, "é€ train.py", loader, cwd=tmp_path)
    assert done.stdout == "result=1\n", done.stderr
    (site,) = report(tmp_path)["findings"]
    assert [(one["function"], one["line"]) for one in site["python"][:2]] == [("upload", 9), ("train", 14)]
    assert site["location"] == site["python"][0]
    assert site["python"][-1]["function"] == "_bootstrap"
    assert "out-of-bounds  é€ train.py:9  upload" in done.stderr
