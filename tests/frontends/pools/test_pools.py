"""Blocks in pools: the two calls and their rules, and the frameworks' hooks against stand-ins."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import harness
import pytest
import toolkit

CASES = Path(__file__).with_name("pool_cases.py")
OVERRUN, FREED = ("block-overrun", "reported"), ("block-freed", "reported")
CALLS = ["upload", "download", "fill", "rows", pytest.param("blas", marks=pytest.mark.simulator)]


@pytest.fixture(autouse=True)
def finds_cublas(monkeypatch):
    if not harness.REAL_DRIVER:
        monkeypatch.setenv("LD_LIBRARY_PATH", toolkit.search_path("libcublas.so.13")["LD_LIBRARY_PATH"])


def guarded(case, *arguments, faulty=True, **options):
    run = harness.guarded(sys.executable, CASES, case, "faulty" if faulty else "twin", *arguments, **options)
    assert run.status == 0 and not run.records("warning"), str(run)
    return run


def with_twin(case, *arguments, **options):
    """The faulty run, once its twin has raised nothing."""
    twin = guarded(case, *arguments, faulty=False, **options)
    assert not twin.findings, str(twin)
    return guarded(case, *arguments, **options)


def line(mark):
    (number,) = [i for i, text in enumerate(CASES.read_text().splitlines(), 1) if text.endswith(f"# {mark}")]
    return number


def blocks(finding):
    return [part for part in finding["ranges"] if part["kind"] == "block"]


def stand_in(name):
    return harness.program(harness.PROGRAMS / "pools" / f"lib{name}.so")


def test_the_header_finds_memguard_and_needs_none():
    bare, twin, run = (
        harness.bare("pools_arena"),
        harness.guarded("pools_arena", "fixed"),
        harness.guarded("pools_arena"),
    )
    assert bare.facts == twin.facts == run.facts == {"status": 0, "loader_error": 0}
    assert (twin.verdicts, run.verdicts, run.summary["blocks"]) == ([], [OVERRUN], 2), str(run)
    assert "1 KiB from offset 3584 of the block of 4 KiB" in run.stderr and "ends 512 B past it" in run.stderr
    assert "[##############ww][!!##############]" in run.stderr
    assert re.search(
        r"\n  made at +take +(arena.c:\d+|pools_arena\+\w+)\n  neighbour made at +take", run.stderr
    ), run.stderr


@pytest.mark.parametrize("call", CALLS)
def test_an_overrun_names_both_blocks_and_can_be_refused(call):
    run = with_twin("overrun", call)
    assert (run.verdicts, run.facts) == (
        [OVERRUN],
        {"status": 0, "neighbour": 4000 if call == "download" else 3992},
    )
    own, neighbour = blocks(run.findings[0])
    assert (own["size"], own["stream"], own["made_python"][0]["line"]) == (4000, "0x5000", line("made"))
    assert f"the live block of 4000 B at {neighbour['address']}" in run.stderr
    refused = guarded("overrun", call, rules="block-overrun=refuse")
    assert refused.verdicts == [("block-overrun", "refused")]
    assert refused.facts["status"] != 0 and refused.facts["neighbour"] == 4000


@pytest.mark.parametrize("call", CALLS)
def test_a_freed_block_has_both_its_sites(call):
    run = with_twin("freed", call)
    assert (run.verdicts, run.facts) == ([FREED], {"status": 0}), str(run)
    (block,) = blocks(run.findings[0])
    assert [block[key][0]["line"] for key in ("made_python", "ended_python")] == [line("made"), line("ended")]
    assert "lies 8 B into the block of 4000 B" in run.stderr


@pytest.mark.parametrize("case", ["one_byte", "across_mappings", "captured"])
def test_overruns_at_the_edges(case):
    run = with_twin(case)
    assert run.verdicts == [OVERRUN] and "No live block is there now." in run.stderr, str(run)


def test_a_fault_in_the_pool_itself_names_the_block_too():
    run = guarded("past_the_pool")
    assert run.verdicts == [("out-of-bounds", "refused")] and blocks(run.findings[0])[0]["size"] == 4000, str(
        run
    )
    assert re.search(rf"made at +made +pool_cases.py:{line('made')}\n", run.stderr)


def test_a_freed_block_may_be_all_of_its_pool():
    assert with_twin("freed_whole").verdicts == [FREED]


def test_strict_mode_does_not_refuse_on_an_allocators_word():
    assert guarded("freed", "fill", mode="strict").verdicts == [FREED]


def test_the_lowest_level_has_no_blocks():
    run = guarded("pytorch", stand_in("c10_cuda"), "native", level="copies")
    assert not run.findings and not {"blocks", "notes"} & set(run.summary), str(run)


def test_bad_calls_and_doubts_raise_nothing():
    assert not guarded("doubts").findings


def test_inspect_shows_blocks_within_their_pool():
    text = guarded("inspected", harness.COMMAND).stdout
    assert "holds 16 KiB in 1 range" in text
    assert re.search(
        rf"plain .*\n    0x\w+ +4000 B +block +device 0, stream 0x5000 +made at .*:{line('made')}\n", text
    ), text
    assert len(re.findall(rf"freed at .*pool_cases.py:{line('ended')}\n", text)) == 2, text


def test_reports_draw_the_blocks(tmp_path):
    guarded("overrun", "fill", folder=tmp_path)
    page = harness.bare(
        harness.COMMAND, "report", "--format", "html", harness.LOG_NAME, folder=tmp_path
    ).stdout
    assert ">blocks<" in page and page.count(f"4000 B, pool_cases.py:{line('made')}<") == 2


@pytest.mark.parametrize("library", ["c10_CachingDeviceAllocator", "c10_cuda"])
def test_pytorchs_tracker_gives_the_requested_size_and_the_stream(library):
    run = with_twin("pytorch", stand_in(library), "native")
    assert (run.verdicts, run.facts) == ([OVERRUN, FREED], {"profiled": 512 + 4096}), str(run)
    (own, neighbour), (freed,) = map(blocks, run.findings)
    assert (own["size"], own["stream"]) == (4000, "0x5000") and "notes" not in run.summary
    sites = [run.findings[0]["python"], own["made_python"], neighbour["made_python"], freed["ended_python"]]
    assert line("copy") in [frame["line"] for frame in sites[0]]
    assert [site[0]["line"] for site in sites[1:]] == [line("target"), line("neighbour"), line("free")]


@pytest.mark.parametrize(
    ("library", "way"), [("c10_elsewhere", "native"), ("c10_cuda", "moved"), ("c10_cuda", "pluggable")]
)
def test_an_unknown_pytorch_gives_the_rounded_size(library, way):
    run = with_twin("pytorch", stand_in(library), way)
    assert run.verdicts == [OVERRUN, FREED] and blocks(run.findings[0])[0]["size"] == 4096, str(run)
    (note,) = run.summary["notes"]
    assert "rounded sizes" in note


def test_the_very_first_tensor_has_its_requested_size():
    run = with_twin("first_tensor", stand_in("c10_cuda"))
    assert run.verdicts == [OVERRUN] and blocks(run.findings[0])[0]["size"] == 4000, str(run)


@pytest.mark.parametrize("when", ["first", "later"])
def test_an_oversized_block_leaves_the_others_their_requested_sizes(when):
    run = with_twin("unsplit_tensor", stand_in("c10_cuda"), when)
    assert run.verdicts == [OVERRUN] and "notes" not in run.summary, str(run)


def test_a_report_quotes_the_python_line_and_leaves_out_the_interpreter(tmp_path):
    script = shutil.copy(CASES, tmp_path)
    run = harness.guarded(sys.executable, script, "one_byte", "faulty", folder=tmp_path)
    assert run.verdicts == [OVERRUN] and "in native" not in run.stderr, str(run)

    def report(*flags):
        return harness.bare(harness.COMMAND, "report", *flags, tmp_path / harness.LOG_NAME).stdout

    for kind in ("text", "html"):
        assert "return cuda.cuMemcpyHtoD_v2(" in report("-f", kind) and "libffi" not in report()
    assert "libffi" in report("--full")
    Path(script).write_text("edited\n" * 100)
    assert "edited" not in report()


def test_a_pytorch_that_tells_nothing_gets_one_note():
    run = guarded("pytorch", stand_in("c10_cuda"), "silent", verbosity="summary")
    assert not run.findings and run.stderr.count("note: PyTorch's allocator told of no blocks") == 1, str(run)


def test_pytorchs_profiler_is_told_when_memguard_is_off():
    assert guarded("pytorch", stand_in("c10_cuda"), "native", mode="off").facts == {"profiled": 512 + 4096}


@pytest.mark.parametrize(
    ("which", "mark"), list(enumerate(["backward", "backward", "ended", "backward", "later backward"]))
)
def test_a_backward_pass_has_its_callers_line_unless_it_has_one_of_its_own(which, mark):
    run = with_twin("backward_passes", stand_in("torch_python"), which)
    assert (run.verdicts, run.facts) == ([FREED], {"digits": 781012, "thrown": -1}), str(run)
    assert re.search(rf"\n  freed at .* pool_cases.py:{line(mark)}\n", run.stderr), run.stderr
    functions = [frame["function"] for frame in blocks(run.findings[0])[0]["ended_python"]]
    assert ("<backward pass>" in functions) == (mark != "ended")


@pytest.mark.simulator
def test_allocations_and_findings_in_a_backward_pass_have_its_callers_line():
    run = with_twin("calls_in_passes", stand_in("torch_python"))
    assert run.verdicts == [("use-after-free", "refused")], str(run)
    for row, mark in {"called": "uses", "allocated": "allocates", "freed": "frees"}.items():
        assert re.search(rf"\n  {row} at .* pool_cases.py:{line(mark)}\n", run.stderr), run.stderr


@pytest.mark.parametrize(("which", "lines"), [(0, []), (1, ["first of two"])], ids=["during", "after"])
def test_a_backward_pass_never_has_the_line_of_another_threads(which, lines):
    run = with_twin("passes_in_two_threads", stand_in("torch_python"), which)
    assert run.verdicts == [FREED], str(run)
    frames = blocks(run.findings[0])[0]["ended_python"]
    assert [frame["line"] for frame in frames if frame["file"] == str(CASES)] == list(map(line, lines))


@pytest.mark.parametrize("options", [{"mode": "off"}, {"level": "copies"}, {"stack_depth": 0}])
def test_a_backward_pass_is_the_same_without_lines(options):
    run = guarded("backward_passes", stand_in("torch_python"), 0, faulty=False, **options)
    assert run.facts == {"digits": 781012, "thrown": -1}


def test_a_graphs_pool_is_left_alone_and_others_are_not():
    assert with_twin("pytorch_graph", stand_in("c10_cuda")).verdicts == [OVERRUN]


def build_cupy(folder):
    shutil.copytree(CASES.with_name("cupy"), folder / "cupy")
    for package in "cupy", "cupy/cuda":
        (folder / package / "__init__.py").touch()
    for source in folder.glob("cupy/cuda/*.pyx"):
        subprocess.run([harness.tool("cython3"), "-3", source], cwd=folder, check=True)
        flags = ["-shared", "-fPIC", "-w", "-I", sysconfig.get_path("include")]
        subprocess.run(["cc", *flags, source.with_suffix(".c"), "-o", source.with_suffix(".so")], check=True)


@pytest.mark.simulator
def test_cupys_blocks_are_seen_in_every_thread_beside_the_programs_hook(tmp_path):
    build_cupy(tmp_path)
    run = with_twin("cupy", env={"PYTHONPATH": tmp_path})
    assert (run.verdicts, run.facts) == (
        [FREED],
        {"imported_early": "False", "own_calls": 2, "hooks": "['own']"},
    )
    (block,) = blocks(run.findings[0])
    assert (block["size"], block["stream"]) == (4000, "0x5000")
    assert [block[key][0]["line"] for key in ("made_python", "ended_python")] == [
        line("array"),
        line("release"),
    ]


def test_kokkos_is_heard_beside_the_users_tool():
    run = with_twin("kokkos", env={"KOKKOS_TOOLS_LIBS": stand_in("kokkos_tool")})
    assert run.verdicts == [OVERRUN, FREED], str(run)
    assert run.facts == {"fences": "False", "tool_saw_x": "Cuda 1024", "tool_saw_y": "Cuda 1024"}


def test_the_command_names_no_kokkos_tool():
    names = {"KOKKOS_TOOLS_LIBS": None, "KOKKOS_PROFILE_LIBRARY": None}
    run = harness.bare(harness.COMMAND, "run", "--", "env", env=names)
    assert "LD_PRELOAD" in run.facts and not names.keys() & run.facts.keys(), str(run)


def test_the_user_may_name_memguard_as_kokkos_tool():
    def run(**env):
        return harness.bare(
            harness.COMMAND,
            "run",
            "--log",
            harness.LOG_NAME,
            "--",
            sys.executable,
            CASES,
            "kokkos",
            "faulty",
            env=env,
        )

    alone, beside = run(KOKKOS_TOOLS_LIBS="libmemguard.so"), run(KOKKOS_TOOLS_LIBS=stand_in("kokkos_tool"))
    assert alone.verdicts == beside.verdicts == [OVERRUN, FREED], str(alone)
    assert alone.facts == {"fences": "False"} and "tool_saw_x" in beside.facts
