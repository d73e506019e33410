"""Includes point one way: a folder may use its own headers, and those of the layers before it."""

import re
from pathlib import PurePath

import harness
import pytest

pytestmark = pytest.mark.simulator

# Folders that share a layer do not know each other.
LAYERS = [
    ["analysis/core"],
    ["analysis/memory"],
    ["analysis/order"],
    ["analysis/checks"],
    ["analysis/repair"],
    ["analysis/explain"],
    ["analysis/logs", "interpose/util"],
    ["interpose/heap"],
    ["interpose/attach", "tools/command"],
    ["interpose/stacks"],
    ["interpose/process"],
    ["interpose/vendor"],
    ["interpose/repair"],
    ["interpose/pipeline"],
    ["interpose/races"],
    ["interpose/deep"],
    ["interpose/calls"],
    [
        "interpose/frontends/common",
        "interpose/frontends/cpu_access",
        "interpose/frontends/pools",
        "interpose/frontends/host_pages",
    ],
    ["interpose/frontends/cuda", "interpose/frontends/hip"],
    ["interpose/frontends/libraries"],
    ["interpose/frontends/cublas", "interpose/frontends/cupti", "interpose/frontends/nccl"],
]
RANK = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}


def includes():
    for top in ("analysis", "interpose", "tools/command"):
        for path in (harness.ROOT / top).rglob("*"):
            if path.suffix in (".h", ".cpp", ".inc"):
                for header in re.findall(r'^#include "(.*/.*)"', path.read_text(), re.MULTILINE):
                    yield str(path.relative_to(harness.ROOT)), header


def folder_of(path):
    """A folder that LAYERS does not name belongs to its parent."""
    folder = next((str(parent) for parent in PurePath(path).parents if str(parent) in RANK), None)
    assert folder, f"give the folder of {path} its place in LAYERS"
    return folder


def test_no_include_points_upward():
    found = list(includes())
    assert len(found) > 300
    upward = [
        f"{path} includes {header}"
        for path, header in found
        if folder_of(path) != folder_of(header) and RANK[folder_of(header)] >= RANK[folder_of(path)]
    ]
    assert upward == []
