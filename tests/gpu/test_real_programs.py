"""Real frameworks give the same results under memguard, raise nothing, and have their copies seen."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import pytest
import toolkit

pytestmark = [pytest.mark.gpu, pytest.mark.frameworks, pytest.mark.slow]

TORCH = Path(__file__).with_name("torch_workloads.py")
STREAMS = Path(__file__).with_name("stream_workloads.py")
ARRAYS = Path(__file__).with_name("array_workloads.py")
TIMEOUT = 240
SETTINGS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": 1,
    "OMP_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
BASICS = ["training", "large_tensors", "cuda_graph"]


def needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"{module} is not installed")


def at_each_level(*command, env=None):
    """Runs a program bare, at `standard` and at `deep`, side by side. All must print the same."""

    def run(level):
        prefix = (
            [harness.COMMAND, "run", f"--level={level}", f"--log={harness.LOG_NAME}", "--"] if level else []
        )
        return harness.bare(*prefix, *command, env={**SETTINGS, **(env or {})}, timeout=TIMEOUT)

    with ThreadPoolExecutor(3) as pool:
        bare, *guarded = pool.map(run, [None, "standard", "deep"])
    assert bare.status == 0, f"fails without memguard: {bare}"
    for one in guarded:
        assert one.status == 0 and not one.findings and not one.records("warning"), str(one)
        assert one.facts == bare.facts, str(one)
    return guarded


def compare(script, workloads, env=None, processes=1):
    """Gives the facts that were printed at `standard`."""
    standard, deep = at_each_level(sys.executable, script, *workloads, env=env)
    assert set(workloads) <= set(standard.facts)
    # Forked workers and compilers that never copy must not claim their parent's copies.
    for run in (standard, deep):
        assert len([summary for summary in run.records("summary") if summary["copies"] > 0]) == processes, (
            run.log
        )
    return standard.facts


@needs("torch")
@pytest.mark.parametrize(
    ("workloads", "allocator", "expected"),
    [
        pytest.param([*BASICS, "pinned_loader", "generation"], None, {"expandable": "False"}, id="default"),
        pytest.param(BASICS, "expandable_segments:True", {"expandable": "True"}, id="expandable"),
        pytest.param(BASICS, "backend:cudaMallocAsync", {"allocator": "cudaMallocAsync"}, id="async"),
        pytest.param(["libraries", "collectives"], None, {}, id="libraries"),
        pytest.param(["compiled"], None, {}, id="compile"),
    ],
)
def test_pytorch(workloads, allocator, expected):
    facts = compare(TORCH, workloads, {"PYTORCH_CUDA_ALLOC_CONF": allocator, "PYTORCH_ALLOC_CONF": None})
    assert expected.items() <= facts.items()


@needs("torch")
def test_the_profiler_sees_the_gpu_or_is_told_how_to():
    rules = "kernel-overrun=ignore,uninitialised-read=ignore"
    compare(TORCH, ["profiled"], {"MEMGUARD_RULES": rules})
    run = harness.guarded(sys.executable, TORCH, "profiled", level="deep", env=SETTINGS, timeout=TIMEOUT)
    assert (run.status, run.stderr.count(f"MEMGUARD_RULES={rules}")) == (0, 1), str(run)


@needs("torch")
def test_pytorch_without_its_cache():
    """Each tensor is then an allocation, so every copy is judged by the tensor's own bounds."""
    compare(TORCH, ["training", "generation", "libraries"], {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1})


@needs("torch")
def test_pytorch_shares_tensors_with_a_child():
    compare(TORCH, ["shared_tensor"], processes=2)


@needs("torch")
@pytest.mark.parametrize(
    ("workloads", "env"),
    [
        pytest.param(
            ["prefetching", "activations_on_the_host", "branches", "shared_weights"], None, id="streams"
        ),
        pytest.param(["prefetching", "branches", "shared_weights", "graphed"], EXPANDABLE, id="expandable"),
        pytest.param(["mixed_precision", "checkpointing", "graphed"], None, id="training"),
        pytest.param(["data_parallel", "sharded"], None, id="distributed"),
        pytest.param(["compiled_with_graphs"], None, id="compile"),
        pytest.param(["triton_kernel"], None, id="triton", marks=needs("triton")),
        pytest.param(
            ["transformers_generation", "accelerate_offloading"],
            None,
            id="transformers",
            marks=[needs("transformers"), needs("accelerate")],
        ),
        pytest.param(["lightning_trainer"], None, id="lightning", marks=needs("lightning")),
    ],
)
def test_pytorch_with_streams(workloads, env):
    compare(STREAMS, workloads, env)


def test_cuda_programs_and_libraries(tmp_path):
    libraries = ["-lcufft", "-lcusolver", "-lcusparse"]
    standard, _ = at_each_level(
        toolkit.nvcc("tests/gpu/correct_programs.cu", tmp_path / "correct", *libraries)
    )
    assert len(standard.facts) == 6, str(standard)


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in ("torch", "cupy")])
def test_a_frameworks_own_kernel_is_held_to_its_tensor_at_deep(name):
    command = [
        harness.COMMAND,
        "run",
        "--level=deep",
        f"--log={harness.LOG_NAME}",
        "--",
        sys.executable,
        ARRAYS,
    ]
    run = harness.bare(*command, f"{name}_kernel_overrun", env=SETTINGS, timeout=TIMEOUT)
    assert (run.status, run.verdicts) == (0, [("kernel-overrun", "reported")]), str(run)
    assert ARRAYS.read_text().splitlines()[run.findings[0]["python"][0]["line"] - 1].endswith("# overruns")
    assert "4 B past its end" in run.stderr, str(run)


def test_rare_calls(tmp_path):
    program = toolkit.nvcc("tests/gpu/rare_calls.cu", tmp_path / "rare_calls", "-lcuda")
    bare, guarded = harness.bare(program), harness.guarded(program)
    assert (bare.status, set(bare.facts.values())) == (0, {"right"}), f"{bare}\n{guarded}"
    assert (guarded.status, guarded.facts, guarded.stderr) == (0, bare.facts, ""), str(guarded)
    assert guarded.summary["copies"] > 50


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in ("cupy", "jax", "numba")])
def test_array_library(name):
    compare(ARRAYS, [f"with_{name}"])


def assert_overrun_from_python(finding):
    assert (finding["rule"], finding["action"]) == ("out-of-bounds", "refused")
    innermost = finding["python"][0]
    assert (innermost["file"], innermost["function"]) == (str(ARRAYS), "cupy_overrun")
    assert "runtime.memcpy(small" in ARRAYS.read_text().splitlines()[innermost["line"] - 1]


@needs("cupy")
def test_a_finding_carries_its_python_stack():
    run = harness.guarded(sys.executable, ARRAYS, "cupy_overrun", env=SETTINGS, timeout=TIMEOUT)
    assert (run.status, run.facts.get("status"), len(run.findings)) == (0, 1, 1), str(run)
    assert_overrun_from_python(run.findings[0])
    assert "cupy_overrun" in run.stderr


@needs("torch")
@needs("cupy")
def test_records_carry_the_ranks_of_torchrun():
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    run = harness.guarded(
        sys.executable, *launcher, ARRAYS, "cupy_overrun", env=SETTINGS, log="rank%r.jsonl", timeout=TIMEOUT
    )
    assert run.status == 0, str(run)
    for rank in (0, 1):
        records = harness.parse_log(run.files[f"rank{rank}.jsonl"])
        (finding,) = [record for record in records if record["type"] == "finding"]
        assert {record["rank"] for record in records if record["run"] == finding["run"]} == {rank}
        assert_overrun_from_python(finding)
