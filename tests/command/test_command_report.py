"""`memguard report`: grouping, filters, source lines and formats."""

import json
import os
import pty
import shutil
import subprocess
import sys

import harness
import pytest
from command_support import (
    FIXTURE,
    GRID,
    HERE,
    MIB,
    counts,
    finding,
    frame,
    job_records,
    line_of,
    log_bytes,
    memguard,
    place,
    record,
    record_grid,
    report,
)
from harness import tool

JOB = log_bytes(job_records())
COPY = ("grid.cpp", line_of("return cuMemcpy2D"))


def test_a_job_is_merged_by_site_with_the_worst_first():
    got = report(stdin=JOB, status=1)
    assert counts(got) == [
        ("out-of-bounds", "refused", 8),
        ("use-after-free", "refused", 1),
        ("sparse-span", "fixed", 12800),
    ]
    assert [one["rank"] for one in got["processes"] if not one["exited"]] == [37]
    text = memguard("report", stdin=JOB).stdout
    assert "ranks 0-63, 12,800 times" in text and "rank 37, once" in text
    assert "ranks 7, 15, 23, 31, 39, 47, 55, 63; 8 times" in text
    assert "in 64 processes on 8 hosts" in text


def test_one_build_at_two_paths_is_one_site_and_two_builds_are_two():
    stacks = [[frame(module="/a/app")], [frame(module="/b/app")], [frame() | {"build_id": "ff"}]]
    got = report(stdin=log_bytes(finding(rank, stack=stack) for rank, stack in enumerate(stacks)))
    assert [site["ranks"] for site in got["findings"]] == [[0, 1], [2]]


def test_a_killed_process_counts_up_to_its_last_repeats_record():
    repeats = [finding(first=False, count=count) | {"type": "repeats"} for count in (128, 256)]
    log = log_bytes([finding(), *[finding(first=False)] * 99, *repeats])
    assert counts(report(stdin=log)) == [("overlap", "fixed", 256)]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--rule", "Use-After-Free,sparse-span"], [1, 12800]),
        (["--action", "refused"], [8, 1]),
        (["--rank", "0-7,37"], [1, 1, 1800]),
        (["--rank", "3", "--rank", "4", "--action", "fixed"], [400]),
        (["--rule", "overlap"], []),
    ],
)
def test_filters(flags, expected):
    got = report(*flags, "-", stdin=JOB, status=1 if expected else 0)
    assert [site["count"] for site in got["findings"]] == expected
    assert got["totals"]["filtered_out"] == 12809 - sum(expected)


def test_the_example_comes_from_a_rank_that_was_asked_for():
    got = report("--rank", "9", stdin=JOB)
    assert got["processes"][got["findings"][0]["first_process"]]["rank"] == 9


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--rule", "sparse"], "did you mean"),
        (["--action", "fix"], "did you mean 'fixed'"),
        (["--format", "htm"], "did you mean 'html'"),
        (["--rank", "7-3"], "neither a rank nor a span"),
        (["--address", "zz"], "not a hex address"),
        (["--binaries", "/absent"], "not a folder"),
        (["--output", "/absent/x"], "cannot write /absent/x"),
        (["--output", "/dev/full"], "No space left"),
        (["--bogus"], "--bogus"),
    ],
)
def test_bad_flags_are_named(flags, words):
    done = memguard("report", *flags, FIXTURE)
    assert done.returncode == 2 and words in done.stderr


def test_a_log_is_never_overwritten_by_its_report(tmp_path):
    log = shutil.copy(FIXTURE, tmp_path)
    assert memguard("report", "-o", log, log).returncode == 2
    assert counts(report(log)) == counts(report(FIXTURE))


@pytest.mark.parametrize("temporary", ["here", "absent"])
def test_details_that_outgrow_their_memory_come_back_whole(temporary, tmp_path):
    (tmp_path / "here").mkdir()
    messages = [[f"{site:04}" * 64 * 1024] for site in range(140)]
    log = log_bytes(finding(site=site, message=message) for site, message in enumerate(messages))
    got = report(stdin=log, env={"TMPDIR": tmp_path / temporary})
    assert [site["message"] for site in got["findings"]] == messages
    assert list((tmp_path / "here").iterdir()) == []


@pytest.mark.parametrize("form", ["text", "json", "sarif", "html"])
def test_memory_does_not_follow_the_stacks_of_the_sites(form, tmp_path):
    # Ranges share one stack, so each record of 13 KB unfolds into 1,100 frames: 100 MB in all.
    stack = [frame(offset=offset) for offset in range(100)]
    ranges = [dict(kind="mapping", state="live", serial=n, made=0 if n else stack) for n in range(11)]
    (tmp_path / "log").write_bytes(log_bytes(finding(site=site, ranges=ranges) for site in range(500)))
    # A small parent, since a child's peak starts from its parent's.
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    done = memguard(
        "report", "-f", form, "-o", os.devnull, "log", cwd=tmp_path, under=[sys.executable, "-c", peak]
    )
    assert done.stderr == "" and int(done.stdout) < 60 * 1024


def test_a_clean_run_exits_with_0(tmp_path):
    got = report(record_grid(tmp_path, "correct")[0], status=0)
    assert (got["findings"], got["held"], got["totals"]["copies"]) == ([], [], 1)


def test_stacks_resolve_to_lines_with_inlined_frames(tmp_path):
    log, _ = record_grid(tmp_path, "column")
    (site,) = report(log)["findings"]
    inlined, caller, main = site["stack"][:3]
    assert inlined["function"].startswith("Grid::download_column") and inlined["inlined"]
    assert place(inlined) == place(site["location"]) == COPY
    assert (caller["function"], caller["line"]) == ("save_column(int)", line_of("grid.download_column"))
    assert (main["function"], main["line"]) == ("main", line_of("save_column(1)"))
    assert site["ranges"][0]["made"][0]["line"] == line_of("cuMemAddressReserve")
    text = memguard("report", log).stdout
    assert f"grid.cpp:{COPY[1]} (inlined)" in text


def test_what_is_held_at_exit_names_its_site(tmp_path):
    got = report(record_grid(tmp_path, "overrun", "correct")[0])
    (held,) = got["held"]
    assert (held["kind"], held["count"], held["bytes"]) == ("plain", 1, 400)
    assert held["made"][0]["line"] == line_of("cuMemAlloc(&layer")


def test_an_address_is_told_with_its_ranges_and_findings(tmp_path):
    log, facts = record_grid(tmp_path, "column", "overrun", "stale")
    got = report("--address", hex(facts["base"] + 4 * MIB + 5), log)
    assert [one["kind"] for one in got["address"]["ranges"]] == ["reservation", "mapping"]
    assert counts(got) == [("sparse-span", "fixed", 1)]
    text = memguard("report", "--address", f"{facts['cache'] + 16:X}", log).stdout
    assert "16 B into the freed allocation, 8 MiB" in text
    assert f"grid.cpp:{line_of('cuMemFree(cache)')}" in text
    assert "No range in the logs holds it" in memguard("report", "--address", "0x10", log).stdout


def test_a_changed_binary_is_flagged_and_never_used(tmp_path):
    program = shutil.copy(GRID, tmp_path)
    log, _ = record_grid(tmp_path, "column", program=program)
    shutil.copy(harness.program("ipc_pair"), program)
    done = memguard("report", "--full", log)
    assert "has changed since the run" in done.stdout and "ipc_pair.cpp" not in done.stdout
    assert report(log)["findings"][0]["stack"][0]["binary"] == "changed"
    assert place(report("--binaries", GRID.parent, log)["findings"][0]["location"]) == COPY
    os.unlink(program)
    assert report(log)["findings"][0]["stack"][0]["binary"] == "missing"


def test_a_binary_without_a_build_id_is_believed_only_if_it_is_older_than_the_run(tmp_path):
    program = tmp_path / "grid"
    subprocess.run(
        [tool("objcopy"), "-R", ".note.gnu.build-id", GRID, program], check=True, capture_output=True
    )
    log, _ = record_grid(tmp_path, "column", program=program)
    assert place(report(log)["findings"][0]["location"]) == COPY
    os.utime(program, (0, log.stat().st_mtime + 5))
    assert report(log)["findings"][0]["stack"][0]["binary"] == "changed"


def test_debug_information_may_lie_in_a_file_of_its_own(tmp_path):
    for flags in (["--only-keep-debug", GRID, "lines"], ["-S", "--add-gnu-debuglink=lines", GRID, "grid"]):
        subprocess.run([tool("objcopy"), *flags], cwd=tmp_path, check=True)
    log, _ = record_grid(tmp_path, "column", program=tmp_path / "grid")
    assert place(report(log)["findings"][0]["location"]) == COPY
    (tmp_path / "lines").unlink()
    assert "Build it with -g" in memguard("report", log).stdout


def test_a_log_cannot_make_the_report_read_or_wait_for_other_files(tmp_path):
    (tmp_path / "private").write_text("not for the report\n")
    os.mkfifo(tmp_path / "pipe")
    stack = [frame(module=str(tmp_path / "pipe"), file=str(tmp_path / "private"), line=1)]
    done = memguard("report", "--format", "html", stdin=log_bytes([finding(stack=stack)]))
    assert done.returncode == 1 and "not for the report" not in done.stdout


@pytest.mark.parametrize("form", ["text", "json", "sarif", "html"])
def test_names_cannot_steer_a_terminal(form):
    name = "a\x1b[2J\x9b\u202e\rb"
    spot = dict(kind=name, address="0x10", size=4, state=name, side=name, made=[frame(name, name, 1, name)])
    log = [
        record("process", program=name, mode=name, host=name),
        finding(rule=name, action=name, message=[name], stack=spot["made"], ranges=[spot]) | {"call": name},
        record("warning", message=name),
        record("summary", held=[spot | {"count": 1, "bytes": 4}]),
    ]
    text = memguard("report", "--format", form, stdin=log_bytes(log)).stdout
    assert "[2J" in text and not set(text) & set("\x1b\x9b\u202e\r")


@pytest.mark.parametrize(
    ("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)]
)
def test_colour_on_a_terminal(env, coloured):
    ours, theirs = pty.openpty()
    env = harness.environment({"TERM": "xterm", "NO_COLOR": None} | env)
    with subprocess.Popen([harness.COMMAND, "report", "--rule", "overlap", FIXTURE], stdout=theirs, env=env):
        first = os.read(ours, 16)
    os.close(ours)
    os.close(theirs)
    assert first.startswith(b"\x1b[1m" if coloured else b"memguard")


def test_colour_in_a_pipe_only_if_asked_for():
    assert "\x1b" not in memguard("report", FIXTURE).stdout
    assert "\x1b[1;31mrefused" in memguard("report", "--color", "always", FIXTURE).stdout


def test_sarif(tmp_path):
    log, _ = record_grid(tmp_path, "stale", "columns")
    own_file = report(log)["findings"][0]["location"]["file"]
    root = own_file.removesuffix(str((HERE / "grid.cpp").relative_to(harness.ROOT)))
    assert memguard("report", "--source-root", root, "-o", tmp_path / "x.sarif", log).returncode == 1
    document = json.loads((tmp_path / "x.sarif").read_text())
    assert document["version"] == "2.1.0"
    (run,) = document["runs"]
    stale, sparse = run["results"]
    assert (stale["level"], sparse["level"], sparse["occurrenceCount"]) == ("error", "warning", 200)
    for result in run["results"]:
        assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == result["ruleId"]
    assert sparse["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "tests/command/grid.cpp", "uriBaseId": "SRCROOT"},
        "region": {"startLine": COPY[1]},
    }
    related = [one["physicalLocation"]["region"]["startLine"] for one in stale["relatedLocations"]]
    assert related == [line_of("cuMemAlloc(&cache"), line_of("cuMemFree(cache)")]


def test_each_sarif_result_has_a_place():
    later = {
        key: value for key, value in finding(site=2).items() if key not in ("message", "stack", "ranges")
    }
    log = log_bytes(
        [record("process", program="/opt/app"), finding(site=1, stack=[]), later | {"call": "other"}]
    )
    results = json.loads(memguard("report", "-f", "sarif", stdin=log).stdout)["runs"][0]["results"]
    assert [one["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] for one in results] == [
        "file:///opt/app"
    ] * 2


def test_sarif_escapes_paths_and_link_syntax():
    log = log_bytes([finding(message=["[a](1) {0}"], stack=[frame(file="/a b/c#d.cpp")])])
    (result,) = json.loads(memguard("report", "-f", "sarif", stdin=log).stdout)["runs"][0]["results"]
    assert result["locations"][0]["physicalLocation"]["artifactLocation"] == {
        "uri": "file:///a%20b/c%23d.cpp"
    }
    assert result["message"]["text"].endswith(r"\[a\](1) {{0}}")
