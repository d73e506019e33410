"""Random copies against the byte model, with each way of repairing them."""

import os
from collections import Counter

import harness
import pytest

COPIES = 3000 if harness.REAL_DRIVER else 500
SEQUENCE = {"RANDOM_SEED": os.environ.get("RANDOM_SEED", 1), "RANDOM_COPIES": COPIES}


def totals(run):
    """The number of findings for each (rule, action), the folded ones included."""
    for_site = Counter((f["rule"], f["action"], f["site"]) for f in run.findings)
    for record in run.records("repeats"):
        for_site[record["rule"], record["action"], record["site"]] = record["count"]
    counts = Counter()
    for (rule, action, _), count in for_site.items():
        counts[rule, action] += count
    return counts


@pytest.fixture
def rejected(once):
    """How many of the deliverable copies the bare driver rejects."""
    run = once("random", lambda: harness.bare("cuda_random", "deliverable", env=SEQUENCE))
    assert (run.status, run.facts.get("deliverable")) == (0, COPIES), str(run)
    return run.facts["deliverable_failed"]


def test_the_bare_driver_rejects_many(rejected, record_property):
    record_property(
        "figure", f"the bare driver rejects {rejected} of {COPIES} random copies ({rejected / COPIES:.0%})"
    )
    assert 0.15 < rejected / COPIES < 0.85


def repaired(repair, request, **switches):
    """A guarded run, in which mapped bytes must arrive and holes must be refused."""
    cases = ["deliverable", "holes", "overlaps"]
    env = {**SEQUENCE, **switches}
    run = harness.guarded("cuda_random", *cases, env=env, repair=repair, verbosity="quiet", timeout=100)
    assert run.status == 0, str(run)
    assert run.facts == {
        "deliverable": COPIES,
        "deliverable_failed": 0,
        "holes": COPIES // 5,
        "holes_failed": COPIES // 5,
        "overlaps": COPIES // 5,
        "overlaps_failed": 0,
    }, str(run)
    counts = totals(run)
    assert set(counts) == {("sparse-span", "fixed"), ("overlap", "fixed"), ("unmapped", "refused")}
    assert counts["unmapped", "refused"] == run.summary["refused"] == COPIES // 5
    # Some of the copies beside themselves are sparse too.
    rejected = request.getfixturevalue("rejected")
    assert rejected <= counts["sparse-span", "fixed"] <= rejected + COPIES // 5
    return run


def by_kernel(finding):
    return any(piece["step"] == "strided" for piece in finding.get("pieces", []))


def test_the_default_repair(request):
    repaired("auto", request)


def test_the_repair_by_pieces(request):
    assert not any(map(by_kernel, repaired("pieces", request).findings))


@pytest.mark.gpu
def test_the_repair_by_kernel(request):
    run = repaired("kernel", request)
    # Only a site's first finding has details.
    sparse = [one for one in run.findings if one["rule"] == "sparse-span" and "message" in one]
    without = [finding["message"] for finding in sparse if not by_kernel(finding)]
    assert sparse and not without, f"{len(without)} of {len(sparse)} took no kernel: {without[:3]}"
    assert not run.records("warning"), run.records("warning")


@pytest.mark.simulator
def test_pieces_stand_in_for_a_kernel_that_cannot_load(request, tmp_path):
    run = repaired("kernel", request, CUDASIM_TRACE=tmp_path / "trace")
    assert not any(map(by_kernel, run.findings))
    loads = [
        line for line in (tmp_path / "trace").read_text().splitlines() if line.startswith("cuModuleLoad")
    ]
    assert loads == ["cuModuleLoadData result=221"]
