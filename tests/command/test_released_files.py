"""A log that a release wrote still gives all that its reports held, and its table is still read.

Only the paths and hosts were changed. The SARIF report is kept without the table of rules, which grows.
"""

import gzip
import json
import os
import re
from pathlib import Path

import pytest
from command_support import HERE, memguard, report

RELEASED = HERE / "release-0.1.0"


def check_holds(now, then, path):
    """Objects may have gained keys."""
    # Frames of the C library are resolved where this very build of it has its debug information installed.
    if (
        isinstance(then, dict)
        and re.search(r"(stack|made|ended|frames)\[\d+\]$", path)
        and "libc" in json.dumps(then)
    ):
        return
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{path}.{key} is gone"
            check_holds(now[key], value, f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, (new, old) in enumerate(zip(now, then, strict=True)):
            check_holds(new, old, f"{path}[{index}]")
    else:
        assert now == then, path


@pytest.mark.parametrize("form", ["json", "sarif"])
def test_the_report_keeps_every_key_and_value(form):
    done = memguard("report", "--format", form, "--source-root", "/src", "log.jsonl", cwd=RELEASED)
    assert done.returncode == 1, done.stderr
    check_holds(json.loads(done.stdout), json.loads((RELEASED / f"report.{form}").read_text()), form)


def test_races_faults_and_stale_arguments_keep_every_key_and_value():
    folder = HERE / "release-bc75c5d"
    now, then = report("log.jsonl", cwd=folder, status=1), json.loads((folder / "report.json").read_text())
    rules = {"stream-race", "ended-in-use", "host-race", "stale-argument", "driver-error"}
    assert {site["rule"] for site in then["findings"]} == rules
    # That release ranked a GPU fault lower, and put it at the call that noticed it.
    then["findings"].sort(key=lambda site: site["rule"] != "driver-error")
    for site in then["findings"]:
        if "fault" in site and "kernel" in site:
            site["location"] = site["fault"]["launches"][0]["location"]
    check_holds(now, then, "json")


def inspected(content, version):
    table = Path(f"/dev/shm/memguard.{os.getpid()}.{version}")
    assert content[8] == version
    table.write_bytes(content)
    try:
        text = memguard("inspect", table.name).stdout
    finally:
        table.unlink(missing_ok=True)
    assert "damaged" not in text
    return text


def test_a_table_of_the_first_version_is_read():
    text = inspected((HERE.parent / "analysis/fuzz/corpus/table/small").read_bytes(), 1)
    assert "holds 2 MiB in 1 range" in text and "reserved at  solver+0x3210" in text


def test_a_table_of_the_second_version_keeps_its_blocks():
    text = inspected(gzip.decompress((HERE / "release-bc75c5d/table.gz").read_bytes()), 2)
    assert "holds 8 KiB in 1 range" in text
    assert re.findall(r"(\d+) B +block +device 0 +made at", text) == ["4000", "1000"], text
