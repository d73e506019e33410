"""Races in PyTorch, and the faults of kernels that nvcc has built."""

import importlib.util
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness
import pytest
import toolkit

pytestmark = [pytest.mark.gpu, pytest.mark.races, pytest.mark.slow]

WORKLOADS = Path(__file__).with_name("race_workloads.py")
KERNELS = Path(__file__).with_name("kernels.cu")


def line_of(source, frame):
    assert Path(frame["file"]).name == source.name, frame
    return source.read_text().splitlines()[frame["line"] - 1]


@pytest.mark.skipif(importlib.util.find_spec("torch") is None, reason="torch is not installed")
@pytest.mark.parametrize(
    ("name", "rule", "advice", "learned"),
    [
        ("weights_used_too_early", "stream-race", "wait_stream", False),
        ("activations_read_too_early", "stream-race", "wait_stream", True),
        ("freed_under_a_side_stream", "ended-in-use", "record_stream", True),
    ],
)
def test_a_race_in_pytorch_is_repaired_and_told_its_lines(name, rule, advice, learned):
    ways = [(harness.bare, []), (harness.guarded, []), (harness.guarded, ["twin"])]
    with ThreadPoolExecutor(len(ways)) as pool:
        bare, run, twin = pool.map(
            lambda way: way[0](sys.executable, WORKLOADS, name, *way[1], timeout=150), ways
        )
    assert bare.facts == {"right": 0}, str(bare)
    assert (twin.facts, twin.findings) == ({"right": 1}, []), str(twin)
    assert (run.facts, run.verdicts) == ({"right": 1}, [(rule, "fixed")]), str(run)
    (finding,) = run.findings
    assert advice in finding["message"][-1] and finding["race"]["learned"] == learned, str(run)
    assert line_of(WORKLOADS, finding["python"][0]).endswith("# later")
    assert line_of(WORKLOADS, finding["race"]["earlier"]["python"][0]).endswith("# earlier")

    command = [
        harness.COMMAND,
        "run",
        "--level=deep",
        f"--log={harness.LOG_NAME}",
        "--",
        sys.executable,
        WORKLOADS,
        name,
    ]
    with ThreadPoolExecutor(2) as pool:
        run, twin = pool.map(lambda more: harness.bare(*command, *more, timeout=150), [[], ["twin"]])
    assert (twin.facts, twin.findings) == ({"right": 1}, []), str(twin)
    assert (run.facts, run.verdicts) == ({"right": 1}, [(rule, "fixed")]), str(run)
    assert line_of(WORKLOADS, run.findings[0]["python"][0]).endswith("# later")


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def kernels(request, tmp_path_factory):
    return toolkit.nvcc(
        KERNELS, tmp_path_factory.mktemp("kernels") / "kernels", "-g", request.param, "-lcuda"
    )


def test_a_persistent_kernel_is_not_blamed(kernels):
    run = harness.guarded(kernels, "persistent")
    assert (run.facts, run.findings, run.stderr) == ({"total": 126}, [], ""), str(run)


@pytest.mark.fatal
def test_an_overrun_is_traced_to_the_line_of_its_launch(kernels, tmp_path):
    run = harness.guarded(kernels, "overrun", folder=tmp_path)
    (finding,) = run.findings
    assert finding["kernel"].startswith("guilty(") and finding["fault"]["access"] == "write", str(run)
    assert "4 KiB past the end of the mapping of 64 MiB" in run.stderr, str(run)
    report = harness.bare(harness.COMMAND, "report", tmp_path / harness.LOG_NAME).stdout
    (number,) = [n for n, line in enumerate(KERNELS.read_text().splitlines(), 1) if "guilty<<<" in line]
    assert f" {number} | guilty<<<" in report.partition("launched at")[2], report


@pytest.mark.fatal
@pytest.mark.parametrize(
    ("name", "error", "words"), [("assert", 710, "An assert"), ("shared", 700, "shared or local")]
)
def test_other_faults_get_their_own_explanation(kernels, name, error, words):
    run = harness.guarded(kernels, name)
    (finding,) = run.findings
    assert run.facts["error"] == finding["result"] == error and words in run.stderr, str(run)
    assert finding["ranges"] == [] and "guilty" in json.dumps(finding["fault"]["launches"]), str(run)
