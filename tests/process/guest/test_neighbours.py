"""Beside other interposers, sanitizers, other copies of memguard's libraries, and NVIDIA's tools."""

import platform
import re

import harness
import pytest

FIXED = ("sparse-span", "fixed")


def check_repaired(run):
    assert (run.status, run.facts.get("column"), run.verdicts) == (0, 0, [FIXED]), str(run)


def beside(neighbour, first, *command):
    libraries = [str(harness.PRELOAD), str(harness.program(neighbour))]
    return harness.guarded(*command, env={"LD_PRELOAD": " ".join(libraries[:: 1 if first else -1])})


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("first", "seen"), [(True, "1"), (False, "0")], ids=["memguard_first", "memguard_last"]
)
def test_both_interposers_see_a_linked_call_once(first, seen):
    run = beside("guest_neighbour.so", first, "guest_column")
    check_repaired(run)
    assert re.findall(r"neighbour saw (\d+)", run.stdout) == [seen]


@pytest.mark.simulator
@pytest.mark.parametrize("first", [True, False], ids=["memguard_first", "memguard_last"])
@pytest.mark.parametrize("program", ["guest_process", "guest_loader"], ids=["linked", "looked_up"])
def test_an_interposer_that_also_hooks_dlsym(program, first):
    run = beside("guest_hooking_neighbour.so", first, program, "column")
    assert (run.status, run.verdicts) == (0, [FIXED]), str(run)
    assert run.facts in ({"column": 0}, {"result": 0, "digits": 9249})
    assert run.stdout.count("neighbour saw") == 1


def with_asan_runtime_first(*command):
    runtime = re.search(r"/\S*lib(clang_rt\.)?asan\S*", harness.bare("/usr/bin/ldd", command[0]).stdout)
    return harness.guarded(*command, env={"LD_PRELOAD": f"{runtime[0] if runtime else ''} {harness.PRELOAD}"})


ASAN_LAUNCHES = {
    "by_the_command": lambda *command: harness.bare(
        harness.COMMAND, "run", "--log", harness.LOG_NAME, "--", *command
    ),
    "with_the_option": lambda *command: harness.guarded(
        *command, env={"ASAN_OPTIONS": "verify_asan_link_order=0"}
    ),
    "runtime_first": with_asan_runtime_first,
}


@pytest.mark.simulator
@pytest.mark.parametrize("way", ASAN_LAUNCHES)
@pytest.mark.parametrize("name", ["guest_column_asan", "guest_column_static_asan"])
def test_address_sanitizer_finds_no_leak_of_ours_and_still_finds_the_programs_bug(name, way):
    check_repaired(ASAN_LAUNCHES[way](harness.program(name)))
    run = ASAN_LAUNCHES[way](harness.program(name), "heap-overflow")
    assert run.status != 0 and "heap-buffer-overflow" in run.stderr, str(run)


@pytest.mark.simulator
def test_the_programs_spdlog_and_locale_are_neither_used_nor_disturbed():
    run = harness.guarded("guest_own_libraries")
    assert (run.status, run.verdicts) == (0, [FIXED] * 2), str(run)
    assert run.stdout == "program: before\ncolumn=0\nprogram: after\nloggers=1\nafter_shutdown=0\n"
    assert f"(pid {run.summary['pid']})" in run.stderr


@pytest.mark.simulator
def test_no_cxx_symbol_binds_to_memguard_or_from_it():
    run = harness.guarded("guest_own_libraries", env={"LD_DEBUG": "bindings", "LD_BIND_NOW": 1})
    bindings = re.findall(r"binding file (\S+) \[0\] to (\S+) \[0\]: \w+ symbol `(\w+)'", run.stderr)
    ours = [symbol for user, owner, symbol in bindings if str(harness.PRELOAD) in (user, owner)]
    assert "cuMemcpy2D_v2" in ours
    assert [symbol for symbol in ours if symbol.startswith(("_Z", "_Unwind", "__gxx", "__cxa_throw"))] == []


@pytest.mark.simulator
@pytest.mark.parametrize("case", ["exception_from_the_driver", "cancel_inside_the_driver"])
def test_a_newer_cxx_runtime_unwinds_through_memguard(case):
    folder = harness.cached("cuda12", "lib/libstdc++.so.6").parent
    preloads = f"{harness.PRELOAD} {folder}/libstdc++.so.6 {folder}/libgcc_s.so.1"
    run = harness.guarded("guest_threads", case, env={"LD_PRELOAD": preloads})
    assert (run.status, run.facts, run.verdicts) == (0, {"cleanup": 0}, [FIXED]), str(run)


def under_tool(name, *arguments):
    if "gvisor" in platform.release().lower() or platform.version().endswith("Sun Jan 10 15:06:54 PST 2016"):
        pytest.skip(f"{name} does not work under gVisor")
    command = [harness.tool(name), *arguments, harness.program("guest_column")]
    return harness.bare(*command, timeout=120), harness.guarded(*command, timeout=120)


@pytest.mark.gpu
def test_a_repair_under_compute_sanitizer():
    # The tool would count the driver's rejection, which comes before the repair, as an error.
    bare, run = under_tool("compute-sanitizer", "--report-api-errors", "no")
    assert bare.facts.get("column") == 1, str(bare)
    check_repaired(run)
    assert "ERROR SUMMARY: 0 errors" in run.stdout, str(run)


@pytest.mark.gpu
def test_a_repair_under_nsight_compute():
    bare, run = under_tool("ncu", "--clock-control", "none")
    assert bare.facts.get("column") == 1, str(bare)
    check_repaired(run)
    assert "==PROF== Connected" in run.stdout, str(run)
