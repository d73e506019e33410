"""The CUPTI layer, on simulated libraries or on the real CUPTI and static runtime."""

import importlib.util
import shutil
import subprocess
import sys

import harness
import pytest
import toolkit
from case_checks import DELIVERED, REJECTED, CaseTests, Correct, Fault, mentions

CASES = "cupti_cases" if harness.REAL_DRIVER else "cupti_cases_simulated"
CLEAN = {**DELIVERED, "last_error": 0}
VARIABLE_FACTS = {
    "first_call": 1,
    "after_a_launch": 1,
    "fits": 0,
    "huge_offset": 1,
    "no_variable": 13,
    "text": "kept",
}


@pytest.fixture(autouse=True)
def library_path(monkeypatch):
    if not (harness.PROGRAMS / CASES).exists():
        pytest.skip("the toolkit has no runtime")
    monkeypatch.setenv("LD_LIBRARY_PATH", toolkit.search_path("libcupti.so.1[23]")["LD_LIBRARY_PATH"])
    if not harness.REAL_DRIVER:
        monkeypatch.delenv("CUDA_HOME", raising=False)
        monkeypatch.delenv("CUDA_PATH", raising=False)


def fails(status):
    return {"result": status, "last_error": status}


def fault(name, rule, action, call, bare, *says, guarded=None, twin=None, **details):
    return Fault(
        name, rule, action, call, bare, guarded or bare, twin, says=says, env={"MEMGUARD_CUPTI": 1}, **details
    )


class TestCupti(CaseTests):
    program = CASES
    faults = [
        fault(
            "frames_with_no_pitch",
            "bad-pitch",
            "refused",
            "cudaMemcpy2DToArray",
            fails(12),
            "pitch of 0 B",
            count=100,
        ),
        fault(
            "pitch_below_width",
            "bad-pitch",
            "refused",
            "cudaMemcpy2D",
            fails(12),
            100,
            64,
            "InvalidPitchValue",
            twin=CLEAN,
        ),
        fault(
            "box_wider_than_its_pitch", "bad-pitch", "refused", "cudaMemcpy3D", fails(12), "source", 100, 64
        ),
        fault(
            "no_such_direction",
            "driver-error",
            "refused",
            "cudaMemcpy",
            fails(21),
            "InvalidMemcpyDirection",
            4096,
        ),
        fault(
            "overrun_that_the_driver_sees",
            "out-of-bounds",
            "refused",
            "cuMemcpyHtoD",
            fails(1),
            "from cudaMemcpy (",
            twin=CLEAN,
        ),
        fault(
            "repaired_rows",
            "sparse-span",
            "fixed",
            "cuMemcpy2DUnaligned",
            fails(1),
            "from cudaMemcpy2D (",
            guarded=CLEAN,
            twin=CLEAN,
        ),
        fault("double_free", "bad-free", "refused", "cuMemFree", fails(1), "from cudaFree ("),
        fault(
            "driver_call_after_a_runtime_call",
            "out-of-bounds",
            "refused",
            "cuMemcpyHtoD",
            REJECTED,
            "in cuMemcpyHtoD (pid",
        ),
        fault(
            "around_the_wrappers",
            "driver-error",
            "reported",
            "cuMemcpyHtoD",
            DELIVERED,
            "bypassed",
            twin=DELIVERED,
            count=3,
        ),
    ]
    correct = [Correct("one_row_with_no_pitch", CLEAN, env={"MEMGUARD_CUPTI": 1})]
    tested_elsewhere = ["around_the_wrappers_in_a_new_thread"]

    def test_the_audit_has_totals(self):
        cases = ["repaired_rows", "around_the_wrappers", "around_the_wrappers_in_a_new_thread"]
        run = harness.guarded(CASES, *cases, cupti=1, verbosity="summary")
        summary = run.summary
        assert run.status == 0 and summary["audit"]["bypassed"] == 4, str(run)
        assert run.findings[0]["runtime_call"] == "cudaMemcpy2D" and run.findings[-1]["call"] == "cuMemsetD8"
        # The pieces of the repair are calls too.
        assert summary["audit"]["seen"] > summary["copies"] + summary["fills"] + 4, summary
        assert f"CUPTI saw {summary['audit']['seen']} copies and fills, of which 4 bypassed" in run.stderr

    @pytest.mark.simulator
    def test_it_is_off_by_default(self):
        run = harness.guarded(CASES, "pitch_below_width", "around_the_wrappers")
        assert (run.status, run.findings) == (0, []) and "audit" not in run.summary, str(run)


@pytest.fixture
def variables(once, tmp_path_factory):
    def build():
        return toolkit.nvcc(
            "tests/frontends/cupti/variables.cpp", tmp_path_factory.mktemp("variables") / "variables"
        )

    return once("variables", build) if harness.REAL_DRIVER else harness.program("cupti_variables")


@pytest.mark.parametrize("stripped", [False, True])
def test_copies_past_a_variable(variables, stripped, tmp_path):
    if stripped:
        subprocess.run(["strip", "-o", tmp_path / "stripped", variables], check=True)
        variables = tmp_path / "stripped"
    run = harness.guarded(variables, cupti=1, verbosity="trace")
    assert run.status == 0 and VARIABLE_FACTS.items() <= run.facts.items(), str(run)
    assert run.verdicts == [("out-of-bounds", "refused")] * 3 + [("driver-error", "refused")], str(run)
    first, second, third, last = ("\n".join(finding["message"]) for finding in run.findings)
    assert [finding["call"] for finding in run.findings[:2]] == ["cudaMemcpyToSymbol", "cudaMemcpyFromSymbol"]
    assert "has 256 B" in first and mentions(first, 300) and "table" in first, str(run)
    assert "has 48 B" in second and "has 24 B" in third and "knows no device variable" in last, str(run)


def assert_carried_on(run, cause):
    assert run.status == 0 and VARIABLE_FACTS.items() <= run.facts.items(), str(run)
    assert len(run.records("warning")) == 1 and run.stderr.count(cause) == 1, str(run)
    assert not run.findings and "audit" not in run.summary and run.summary["copies"] == 2, str(run)


def test_a_profiler_has_the_place(variables):
    run = harness.guarded(variables, "subscribe", cupti=1)
    assert run.facts.get("subscribed") == 0, str(run)
    assert_carried_on(run, "one subscriber")


@pytest.mark.simulator
class TestSearch:
    def run(self, **env):
        return harness.guarded("cupti_variables", cupti=1, env={"LD_LIBRARY_PATH": harness.SIMULATOR, **env})

    def place(self, folder, name="libcupti.so.13", library=toolkit.SIMULATED / "libcupti.so.13"):
        folder.mkdir(parents=True, exist_ok=True)
        return shutil.copy(library, folder / name)

    def assert_found(self, run):
        assert len(run.findings) == 4 and not run.records("warning"), str(run)

    @pytest.mark.parametrize("folder", ["lib64", "extras/CUPTI/lib64"])
    def test_cuda_home(self, folder, tmp_path):
        self.place(tmp_path / folder)
        self.assert_found(self.run(CUDA_HOME=tmp_path))

    def test_already_loaded(self, tmp_path):
        self.assert_found(self.run(LD_PRELOAD=f"{harness.PRELOAD}:{self.place(tmp_path)}"))

    @pytest.mark.parametrize("folder", ["cuda_runtime/lib", "cuda_cupti/lib"])
    def test_near_the_runtime(self, folder, tmp_path):
        self.place(tmp_path / folder)
        runtime = self.place(
            tmp_path / "cuda_runtime/lib", "libcudart.so.12", toolkit.SIMULATED / "libcublas.so.0"
        )
        self.assert_found(self.run(LD_PRELOAD=f"{harness.PRELOAD}:{runtime}"))

    def test_a_library_without_callbacks(self, tmp_path):
        other = self.place(tmp_path, library=toolkit.SIMULATED / "libcublas.so.0")
        assert_carried_on(self.run(LD_PRELOAD=f"{harness.PRELOAD}:{other}"), "no callback functions")

    def test_missing(self):
        """If a real toolkit is installed, its CUPTI is found, and cannot work with the simulated driver."""
        assert_carried_on(self.run(), "memguard goes on without it")


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")
def test_pytorch_misses_no_wrapper(record_property, monkeypatch):
    monkeypatch.undo()  # PyTorch brings its own CUPTI
    script = harness.ROOT / "tests/gpu/torch_workloads.py"
    run = harness.guarded(sys.executable, script, "training", "cuda_graph", cupti=1, timeout=150)
    assert run.status == 0 and not run.findings and not run.records("warning"), str(run)
    (summary,) = [summary for summary in run.records("summary") if summary["copies"] > 0]
    wrapped = summary["copies"] + summary["fills"]
    assert summary["audit"] == {"seen": wrapped, "bypassed": 0}, summary
    record_property("figure", f"audit of PyTorch training: CUPTI and the wrappers both saw {wrapped} calls")
