"""Includes point one way: a folder may use its own headers, and those of the layers before it. Folders are
small, and a file's name says which one it is."""

import re
from collections import Counter, defaultdict
from pathlib import PurePath

import harness
import pytest

pytestmark = pytest.mark.simulator

# Folders that share a layer do not know each other.
LAYERS = [
    ["analysis/core"],
    ["analysis/memory"],
    ["analysis/order"],
    ["analysis/inside"],
    ["analysis/checks"],
    ["analysis/repair"],
    ["analysis/explain"],
    ["analysis/logs", "interpose/util"],
    ["interpose/heap"],
    ["interpose/attach", "tools/command"],
    ["interpose/stacks", "tools/command/report"],
    ["interpose/process", "tools/command/run", "tools/command/html", "tools/command/live"],
    ["interpose/vendor", "tools/command/report_command.cpp"],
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
    ["interpose/frontends/libraries", "interpose/frontends/sanitizer"],
    ["interpose/frontends/cublas", "interpose/frontends/cupti", "interpose/frontends/nccl"],
]
RANK = {folder: rank for rank, folders in enumerate(LAYERS) for folder in folders}
MOST_FILES = 14
FRONT_ENDS = "interpose/frontends"


def sources():
    for top in ("analysis", "interpose", "tools/command"):
        for path in (harness.ROOT / top).rglob("*"):
            if path.suffix in (".h", ".cpp", ".inc"):
                yield PurePath(path.relative_to(harness.ROOT))


def includes():
    for path in sources():
        for header in re.findall(r'^#include "(.*/.*)"', (harness.ROOT / path).read_text(), re.MULTILINE):
            yield path, PurePath(header)


def folder_of(path):
    """A file or folder that LAYERS does not name belongs to its parent."""
    folder = next((str(parent) for parent in (path, *path.parents) if str(parent) in RANK), None)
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


def test_no_folder_outside_the_front_ends_is_crowded():
    sizes = Counter(str(path.parent) for path in sources() if not path.is_relative_to(FRONT_ENDS))
    assert len(sizes) > 15
    assert {folder: size for folder, size in sizes.items() if size > MOST_FILES} == {}


def test_only_vendors_twins_share_a_name():
    """Twins do one job for different vendors or libraries, and interpose/vendor may have its interface."""
    by_name = defaultdict(list)
    for path in sources():
        by_name[path.name].append(path)

    def may_be_twin(path):
        if path.is_relative_to(FRONT_ENDS):
            return RANK[folder_of(path)] >= RANK[f"{FRONT_ENDS}/cuda"]
        return path.is_relative_to("interpose/vendor")

    shared = [paths for paths in by_name.values() if len(paths) > 1 and not all(map(may_be_twin, paths))]
    assert [list(map(str, paths)) for paths in shared] == []
