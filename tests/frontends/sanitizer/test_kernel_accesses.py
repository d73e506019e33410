"""The level `deep` inside kernels. On the simulator, a stand-in for the Sanitizer API runs the real patch."""

import json
import sys
from pathlib import Path

import harness
import pytest
import toolkit
from case_checks import functions, results

PROGRAM = "kernel_access_cases"
SOURCE = Path(__file__).with_name("kernels.cu")
LINES = {text.rpartition("// ")[2]: i for i, text in enumerate(SOURCE.read_text().splitlines(), 1)}
OVERRUN, FREED, UNWRITTEN = "kernel-overrun", "use-after-free", "uninitialised-read"

# The rule, the mark of the kernel's line, the use and the parameter, and what the message says.
FAULTS = {
    "write_past_the_end": (OVERRUN, "filled", "write", 0, "up to 12 B past its end", "There lies the plain"),
    "index_minus_one": (OVERRUN, "filled", "write", 0, "up to 4 B before its start", "its neighbour at"),
    "read_into_padding": (OVERRUN, "loaded", "read", 1, "block of 1000 B", "up to 24 B past", "padding"),
    "atomic_far_away": (OVERRUN, "counted", "atomic", 0, "4 B, from 6976 B past its end"),
    "pointer_in_a_large_struct": (OVERRUN, "through_struct", "read", 0, "byte 48 of parameter 0"),
    "in_an_allocations_slack": (OVERRUN, "filled", "write", 0, "up to 4 B past", "No allocation is there"),
    "stream_ordered": (OVERRUN, "filled", "write", 0, "pool allocation of 1000 B"),
    "managed": (OVERRUN, "filled", "write", 0, "managed allocation of 1000 B"),
    "past_the_last_row": (OVERRUN, "filled", "write", 0, "pitched allocation", "up to 100 B past"),
    "into_the_next_given_block": (OVERRUN, "border", "read", 1, "up to 4 B past its end"),
    "four_instructions_of_one_line": (OVERRUN, "summed", "read", 1, "28 B, from 8 B past its end"),
    "at_the_thousandth_launch": (OVERRUN, "filled", "write", 0),
    "blocks_change_before_it_runs": (OVERRUN, "gathered", "read", None, "block of 8 B", "had loaded"),
    "freed_block_in_a_table": (FREED, "gathered", "read", None, "offset 20 of the block", "freed at"),
    "freed_allocation_in_a_table": (FREED, "gathered", "read", None, "plain allocation", "free_device"),
    "nobody_waits": (OVERRUN, "filled", "write", 0),
    "before_a_reset": (OVERRUN, "filled", "write", 0),
    "on_a_hundred_streams": (OVERRUN, "filled", "write", 0),
    "by_the_bounds_at_the_capture": (OVERRUN, "filled", "write", 0, "node 0 of a graph", "block of 8 B"),
    "in_a_forked_graph": (OVERRUN, "filled", "write", 0, "block of 512 B", "its neighbour at"),
    "in_an_updated_graph": (OVERRUN, "filled", "write", 0, "node 1 of a graph", "block of 396 B"),
    "in_a_child_graph": (OVERRUN, "filled", "write", 0, "block of 396 B"),
    "in_an_updated_node": (OVERRUN, "filled", "write", 0, "block of 396 B"),
    "unwritten_allocation": (UNWRITTEN, "loaded", "read", 1, "offset 800 of the plain allocation"),
    "counter_not_zeroed": (UNWRITTEN, "counted", "atomic", 0, "offset 4 of the pool allocation"),
    "unwritten_and_copied": (UNWRITTEN, "loaded", "read", 1),
}
DEADLY = {
    "offset_wraps": ("marked", "A 32-bit offset has wrapped", "64 bits"),
    "into_a_hole": ("filled", "past its end"),
}
OTHERS = ["two_faulty_lines", "in_a_graph", "before_the_log_is_read"]
CORRECT = {
    "the_fill_by_chance": 0x7FFD7FFC,
    "joins_two_neighbours": 10,
    "ping_pong": 13,
    "neighbours_through_a_table": 10,
    "constants_and_variables": 9,
    "pointers_beside_their_blocks": 13,
    "offsets_into_an_arena": 4,
    "paged_cache_grows_under_a_graph": 7,
    "kernel_waits_for_another_modules": 42,
    "written_while_other_work_is_queued": 5,
    "sizes_and_pitches_are_the_drivers": None,
    "threads_and_modules": 800,
}


def deep(case, **options):
    run = harness.guarded(PROGRAM, case, level="deep", **options)
    assert run.status == 0, str(run)
    return run


def warnings(run):
    return [record["message"] for record in run.records("warning")]


def assert_stands_at(finding, mark, case):
    source = finding["source"]
    assert (Path(source["file"]).name, source["line"]) == (SOURCE.name, LINES[mark]), finding
    assert f"case_{case}" in functions(finding["stack"])
    if Path(source["file"]).exists():
        assert source["text"].endswith(f"// {mark}") and source["text"] in "\n".join(finding["message"])


def test_every_case_is_tested():
    names = harness.bare(PROGRAM, "--list").stdout.split()
    assert {name.removesuffix(".twin") for name in names} == {*FAULTS, *DEADLY, *OTHERS, *CORRECT}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_is_one_finding_at_the_kernels_own_line(case):
    rule, mark, use, parameter, *says = FAULTS[case]
    run = deep(case)
    assert (run.verdicts, warnings(run)) == ([(rule, "reported")], []), str(run)
    (finding,) = run.findings
    assert_stands_at(finding, mark, case)
    assert (finding["access"]["use"], finding["access"].get("parameter")) == (use, parameter), str(run)
    assert [words for words in says if words not in run.stderr] == [], str(run)


@pytest.mark.parametrize("case", ["write_past_the_end", "index_minus_one"])
def test_the_access_goes_on_unchanged_and_unseen_by_the_driver(case):
    assert deep(case).facts["neighbours"] == harness.bare(PROGRAM, case).facts["neighbours"] == "changed"


@pytest.mark.fatal
@pytest.mark.parametrize("case", DEADLY)
def test_it_is_told_even_if_the_access_kills_the_context(case):
    mark, *says = DEADLY[case]
    run = deep(case)
    assert run.facts["error"] == 700, str(run)
    assert run.verdicts == [(OVERRUN, "reported"), ("driver-error", "reported")], str(run)
    assert_stands_at(run.findings[0], mark, case)
    assert all(words in "\n".join(run.findings[0]["message"]) for words in says), str(run)


def test_two_faulty_lines_are_two_findings_in_the_summary_too(tmp_path):
    command = [harness.COMMAND, "run", "--level=deep", "--log=log.jsonl", "--", harness.program(PROGRAM)]
    run = harness.bare(*command, "two_faulty_lines", folder=tmp_path)
    assert [finding["source"]["line"] for finding in run.findings] == [
        LINES["first_line"],
        LINES["second_line"],
    ]
    assert (
        "2 findings at 2 sites" in run.stderr
        and f"in the kernel two_lines, at kernels.cu:{LINES['first_line']}" in run.stderr
    ), str(run)

    def report(kind):
        return harness.bare(harness.COMMAND, "report", "--format", kind, tmp_path / "log.jsonl").stdout

    assert {site["source"]["line"] for site in json.loads(report("json"))["findings"]} == {
        LINES["first_line"],
        LINES["second_line"],
    }
    for result in json.loads(report("sarif"))["runs"][0]["results"]:
        assert result["relatedLocations"][0]["physicalLocation"]["artifactLocation"]["uri"].endswith(
            "kernels.cu"
        )
    assert all("second[index] = 2" in report(kind) for kind in ("text", "html"))


def test_each_replay_of_a_graph_is_judged():
    run = deep("in_a_graph")
    assert run.verdicts == [(OVERRUN, "reported")] * 2 and run.findings[0]["call"] == "cuGraphLaunch", str(
        run
    )
    assert "node 1 of a graph" in run.stderr and "block of 8 B" in run.stderr, str(run)


def test_it_is_in_the_log_before_a_test_ends():
    assert [
        harness.guarded(PROGRAM, f"before_the_log_is_read{twin}", level="deep").facts["logged"]
        for twin in ("", ".twin")
    ] == [1, 0]


@pytest.mark.parametrize("case", [*(f"{name}.twin" for name in [*FAULTS, *DEADLY, *OTHERS[:2]]), *CORRECT])
def test_a_correct_program_is_unchanged_and_unblamed(case):
    run = deep(case)
    assert (run.findings, warnings(run), results(run)) == ([], [], results(harness.bare(PROGRAM, case))), str(
        run
    )
    assert run.facts.get("word") == CORRECT.get(case)
    if case not in ("kernel_waits_for_another_modules", "threads_and_modules"):
        assert "notes" not in run.summary, run.summary


@pytest.mark.simulator
def test_a_launch_that_could_not_be_patched_is_counted():
    (note,) = deep("kernel_waits_for_another_modules").summary["notes"]
    assert "1 launch were not checked" in note


def test_the_default_level_loads_no_such_library():
    run = harness.guarded(PROGRAM, "write_past_the_end", env={"LD_DEBUG": "files"})
    assert run.findings == [] and "libsanitizer" not in run.stderr


def test_without_that_rule_nothing_is_filled():
    assert deep("unwritten_allocation", rules=f"{UNWRITTEN}=ignore").findings == []


@pytest.fixture
def bare_driver(tmp_path):
    """A folder that has the simulated driver, and no Sanitizer API."""
    (tmp_path / "driver").mkdir()
    (tmp_path / "driver/libcuda.so.1").symlink_to(harness.SIMULATOR / "libcuda.so.1")
    if toolkit.real_sanitizer():
        pytest.skip("a toolkit's Sanitizer API is installed")
    return {
        "LD_LIBRARY_PATH": tmp_path / "driver",
        **dict.fromkeys(["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"]),
    }


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (None, "gpu-memguard[deep]"),
        ({"SANITIZERSIM": "taken"}, "another tool"),
        ({"SANITIZERSIM": "silent"}, "tells of no module"),
        ({"SANITIZERSIM": "foreign"}, "built for this GPU"),
        ({"CUDA_INJECTION64_PATH": "/opt/profiler.so"}, "CUDA_INJECTION64_PATH"),
    ],
)
def test_it_says_once_what_it_cannot_check_and_does_the_rest(env, reason, request):
    env = env or request.getfixturevalue("bare_driver")
    run = harness.guarded(PROGRAM, "write_past_the_end", "two_faulty_lines", level="deep", env=env)
    assert (run.status, run.findings, run.stderr.count("are not checked")) == (0, [], 1), str(run)
    assert reason in run.stderr, str(run)
    assert harness.guarded("heap_cases", "upload_after_free", level="deep", env=env).verdicts == [
        (FREED, "refused")
    ]


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("CONDA_PREFIX", "compute-sanitizer"),
        ("CUDA_HOME", "compute-sanitizer"),
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib"),
    ],
)
def test_it_finds_the_library_where_it_is_installed(variable, folder, bare_driver, tmp_path):
    root = tmp_path / "my [env]"
    (root / folder).mkdir(parents=True)
    (root / folder / "libsanitizer-public.so").symlink_to(harness.SIMULATOR / "libsanitizer-public.so")
    env = {**bare_driver, variable: root}
    assert deep("index_minus_one", env=env).verdicts == [(OVERRUN, "reported")]
    assert str(root) in harness.bare(harness.COMMAND, "doctor", env=env).stdout


@pytest.mark.simulator
def test_the_doctor_says_how_to_get_it(bare_driver):
    run = harness.bare(harness.COMMAND, "doctor", env=bare_driver)
    assert run.status == 0 and "gpu-memguard[deep]" in run.stdout, str(run)
    assert harness.bare(harness.COMMAND, "doctor", env={**bare_driver, "MEMGUARD_LEVEL": "deep"}).status == 1


@pytest.mark.parametrize("rules", [None, "kernel-overrun=ignore,uninitialised-read=ignore"])
def test_a_profiler_is_told_how_to_get_its_kernels(rules):
    folder = toolkit.real_folder("libcupti.so.1?") or pytest.skip("needs libcupti")
    script = f"""
import ctypes, glob
ctypes.CDLL("libcuda.so.1").cuInit(0)
cupti = ctypes.CDLL(glob.glob("{folder}/libcupti.so.1?")[0])
print("loaded", flush=True, file=__import__("sys").stderr)
cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), ctypes.CDLL(None).getpid, None)
"""
    run = harness.guarded(sys.executable, "-c", script, level="deep", rules=rules)
    said = run.stderr.partition("loaded")[2].count(
        "MEMGUARD_RULES=kernel-overrun=ignore,uninitialised-read=ignore"
    )
    assert (run.status, said) == (0, 0 if rules else 1), str(run)
