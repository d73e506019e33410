"""Real frameworks give the same results under memguard, raise nothing, and have their copies seen."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import pytest
import toolkit

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

TORCH = Path(__file__).with_name("torch_workloads.py")
ARRAYS = Path(__file__).with_name("array_workloads.py")
TIMEOUT = 150
SETTINGS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TORCHINDUCTOR_COMPILE_THREADS": 1,
    "OMP_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
BASICS = ["training", "large_tensors", "cuda_graph"]


def needs(module):
    return pytest.mark.skipif(importlib.util.find_spec(module) is None, reason=f"{module} is not installed")


def compare(script, workloads, env=None, processes=1):
    """Runs the workloads bare and guarded, side by side, and gives the facts that both printed."""

    def run(launch):
        return launch(sys.executable, script, *workloads, env={**SETTINGS, **(env or {})}, timeout=TIMEOUT)

    with ThreadPoolExecutor(2) as pool:
        bare, guarded = pool.map(run, [harness.bare, harness.guarded])
    assert bare.status == 0 and set(workloads) <= set(bare.facts), f"fails without memguard: {bare}"
    assert guarded.status == 0 and not guarded.findings and not guarded.records("warning"), str(guarded)
    assert guarded.facts == bare.facts
    # Forked workers and compilers that never copy must not claim their parent's copies.
    copiers = [summary for summary in guarded.records("summary") if summary["copies"] > 0]
    assert len(copiers) == processes, guarded.log
    return guarded.facts


@needs("torch")
@pytest.mark.parametrize(
    ("workloads", "allocator", "expected"),
    [
        pytest.param([*BASICS, "pinned_loader", "generation"], None, {"expandable": "False"}, id="default"),
        pytest.param(BASICS, "expandable_segments:True", {"expandable": "True"}, id="expandable"),
        pytest.param(BASICS, "backend:cudaMallocAsync", {"allocator": "cudaMallocAsync"}, id="async"),
        pytest.param(["libraries", "collectives"], None, {}, id="libraries"),
        pytest.param(["profiled"], None, {}, id="profiler"),
        pytest.param(["compiled"], None, {}, id="compile"),
    ],
)
def test_pytorch(workloads, allocator, expected):
    facts = compare(TORCH, workloads, {"PYTORCH_CUDA_ALLOC_CONF": allocator, "PYTORCH_ALLOC_CONF": None})
    assert expected.items() <= facts.items()


@needs("torch")
def test_pytorch_without_its_cache():
    """Each tensor is then an allocation, so every copy is judged by the tensor's own bounds."""
    compare(TORCH, ["training", "generation", "libraries"], {"PYTORCH_NO_CUDA_MEMORY_CACHING": 1})


@needs("torch")
def test_pytorch_shares_tensors_with_a_child():
    compare(TORCH, ["shared_tensor"], processes=2)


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
