"""peer-unreachable and MEMGUARD_PEER=stage. They need two devices, and so run on the simulator."""

import harness
import pytest
from case_checks import DELIVERED, GATED, CaseTests, Correct, Fault, assert_facts
from case_runner import run_cases

pytestmark = pytest.mark.simulator

NO_PEERS = {"CUDASIM_PEER": "none"}
CORRUPTING = {"CUDASIM_PEER": "corrupt"}
PLAIN = {
    "plain_line": DELIVERED,
    "plain_peer_call": DELIVERED,
    "plain_rows": DELIVERED,
    "plain_slices": DELIVERED,
    "plain_line_queued": GATED,
    "plain_slices_captured": DELIVERED,
}
MAPPED = {
    "mapped_line": ("cuMemcpyDtoD", DELIVERED),
    "mapped_rows": ("cuMemcpy2D", DELIVERED),
    "mapped_slices": ("cuMemcpy3D", DELIVERED),
    "mapped_rows_queued": ("cuMemcpy2DAsync", GATED),
    "mapped_rows_captured": ("cuMemcpy2DAsync", DELIVERED),
}


def unreachable(name, call, facts=DELIVERED, **details):
    details.setdefault("bare", {"result": 1})
    return Fault(
        name, "peer-unreachable", "fixed", call, guarded=facts, says=["device 0", "device 1"], **details
    )


def failing(name, call):
    env = {"CUDASIM_FAIL": f"{call}:1+:217"}
    return unreachable(name, call, bare={"result": 217, "bytes": "untouched"}, twin=None, env=env)


class TestPeers(CaseTests):
    program = "peer_cases"
    faults = [
        *(unreachable(name, call, facts, twin=facts) for name, (call, facts) in MAPPED.items()),
        *(unreachable(name, call, facts, twin=None, env=NO_PEERS) for name, (call, facts) in MAPPED.items()),
        unreachable("mapped_rows_with_holes", "cuMemcpy2D", twin=None, count=None),
        Fault("mapped_row_in_a_hole", "unmapped", "refused", "cuMemcpy2D", twin=None),
        failing("plain_peer_call", "cuMemcpyPeer"),
        failing("plain_slices", "cuMemcpy3DPeer"),
    ]
    # The driver stages these by itself.
    correct = [
        *(Correct(name, facts, env=env) for name, facts in PLAIN.items() for env in ({}, NO_PEERS)),
        Correct("within_one_device"),
    ]


BETWEEN_DEVICES = {
    **PLAIN,
    **{name: facts for name, (_, facts) in MAPPED.items()},
    **{f"{name}.twin": facts for name, (_, facts) in MAPPED.items()},
    "mapped_rows_with_holes": DELIVERED,
}


@pytest.mark.parametrize("name", BETWEEN_DEVICES)
def test_staging_avoids_a_path_that_corrupts(name):
    run = run_cases(harness.guarded, "peer_cases", [name], env=CORRUPTING, peer="stage")[name]
    assert_facts(run, BETWEEN_DEVICES[name])
    assert all(action == "fixed" for _, action in run.verdicts), str(run)


@pytest.mark.parametrize("launch", [harness.bare, harness.guarded])
def test_without_staging_that_path_corrupts_unseen(launch):
    for run in run_cases(launch, "peer_cases", list(PLAIN), env=CORRUPTING).values():
        assert_facts(run, {"result": 0, "bytes": "wrong"})


def test_report_mode_does_not_stage():
    run = harness.guarded("peer_cases", "plain_line", env=CORRUPTING, peer="stage", mode="report")
    assert_facts(run, {"result": 0, "bytes": "wrong"})


def test_staging_leaves_a_copy_within_one_device_alone(tmp_path):
    def copies(launch, **options):
        trace = tmp_path / launch.__name__
        assert_facts(
            launch("peer_cases", "within_one_device", env={"CUDASIM_TRACE": trace}, **options), DELIVERED
        )
        return [line.split()[0] for line in trace.read_text().splitlines() if line.startswith("cuMemcpy")]

    assert copies(harness.guarded, peer="stage") == copies(harness.bare)
