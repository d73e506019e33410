"""Races and GPU faults in each format of `memguard report`, and in `run`, `doctor` and the demo."""

import json
import re
import subprocess

import harness
import pytest
from command_support import HERE, counts, finding, frame, line_of, log_bytes, memguard, place, record, report
from test_command_html import MARKUP, MEASURE, Page, html_of, in_browser, spans

SOURCE = HERE / "two_streams.cpp"
FILL = line_of("cuMemsetD8Async(", SOURCE)
DOWNLOAD = line_of("cuMemcpyDtoHAsync(", SOURCE)
WAITED = r"; waited \d[\d.]* m?s for queued work"
LOG = {"MEMGUARD_LOG": "log.jsonl"}
FORMATS = ["text", "json", "sarif", "html"]


@pytest.fixture(scope="module")
def real_log(tmp_path_factory):
    """The log of a real race, without the names that the process found, which the command must find anew."""

    def unnamed(value):
        return {key: item for key, item in value.items() if key not in ("function", "file", "line")}

    run = harness.guarded("two_streams", folder=tmp_path_factory.mktemp("race"))
    assert (run.facts, run.verdicts) == ({"value": 42, "alike": 1}, [("stream-race", "fixed")]), str(run)
    return log_bytes(json.loads(json.dumps(run.log), object_hook=unnamed))


def work(line, use="write", **keys):
    stack = [frame(line=line, offset=line)]
    return (
        dict(call="cuMemcpy", stream="stream 0x10", use=use, address="0x1000", size=400, stack=stack) | keys
    )


def race(earlier, later=None, rank=0, site=1, action="fixed", waited_us=1500):
    later = later or work(7, "read")
    sides = dict(learned=False, waited_us=waited_us, earlier=earlier, later=later)
    return finding(rank, site, "stream-race", action, race=sides, stack=later["stack"])


def fault(*kernels, rank=0, blamed=True, noticed=30, call="cuCtxSynchronize", **more):
    """Each kernel is launched at the line that its name's length gives."""
    launches = [
        dict(call="cuLaunchKernel", kernel=name, stream="stream 0x10", stack=work(len(name))["stack"])
        for name in kernels
    ]
    keys = dict(fault=dict(rests_on="address", access="write", launches=launches) | more)
    keys |= dict(stack=work(noticed)["stack"]) | ({"kernel": kernels[0]} if blamed else {})
    return finding(rank, 1, "driver-error", "reported", **keys) | {"call": call}


def summary_of_run(records, folder):
    """What `memguard run` ends with, for a program that logs these."""
    (folder / "records").write_bytes(log_bytes(records))
    return memguard("run", "--", "sh", "-c", 'cat records >>"$MEMGUARD_LOG"', cwd=folder, env=LOG).stderr


def lines_in_each_format(one, folder):
    """The line at which the finding stands: in the summary of `run`, and in text, JSON, SARIF and HTML."""
    records = [one, finding(1, 2)]
    log = log_bytes(records)
    first_row = r"#1 +reported +driver-error +solver.cpp:(\d+) "
    result = json.loads(text_of(log, "-f", "sarif"))["runs"][0]["results"][0]
    return [
        int(re.search(first_row, summary_of_run(records, folder))[1]),
        int(re.search(first_row, text_of(log))[1]),
        report(stdin=log)["findings"][0]["location"]["line"],
        result["locations"][0]["physicalLocation"]["region"]["startLine"],
        int(re.search(r"solver.cpp:(\d+)", Page(html_of(stdin=log)).text)[1]),
    ]


def text_of(log, *flags):
    return memguard("report", *flags, stdin=log).stdout


def related(log):
    (result,) = json.loads(text_of(log, "-f", "sarif"))["runs"][0]["results"]
    return [
        (one["physicalLocation"]["region"]["startLine"], one["message"]["text"])
        for one in result["relatedLocations"]
    ]


def test_json_has_both_sides_of_a_race_with_their_lines(real_log):
    got = report(stdin=real_log, status=1)
    sides = got["findings"][0]["race"]
    assert [(one["call"], one["use"], one["size"]) for one in (sides["earlier"], sides["later"])] == [
        ("cuMemsetD8Async", "write", 4096),
        ("cuMemcpyDtoHAsync", "read", 4096),
    ]
    assert place(sides["earlier"]["location"]) == place(sides["earlier"]["stack"][0]) == (SOURCE.name, FILL)
    assert place(sides["later"]["location"]) == (SOURCE.name, DOWNLOAD)
    assert got["totals"]["waited_us"] == got["processes"][0]["waited_us"] >= sides["waited_us"] > 0


def test_text_says_where_the_earlier_work_was_queued(real_log):
    text = text_of(real_log)
    assert re.search(WAITED, text.splitlines()[0])
    assert re.search(
        rf"queued at +main +\S+two_streams.cpp:{FILL} .*\n +{FILL} \| must\(cuMemsetD8Async", text
    )


def test_sarif_relates_the_earlier_work(real_log):
    (line, message), (allocation, _) = related(real_log)
    assert (line, allocation) == (FILL, line_of("cuMemAlloc(", SOURCE))
    assert message.startswith("the earlier work was queued here: cuMemsetD8Async on stream 0x")


def test_html_draws_a_repaired_race(real_log):
    page = Page(html_of(stdin=real_log))
    (earlier, later, *_), (wait,) = spans(page.figures[0], "block", 856), spans(page.figures[0], "piece", 856)
    assert earlier[0] < wait[0] < sum(earlier) <= sum(wait) <= later[0]
    for words in (
        f"queued at {SOURCE.name}:{FILL}",
        f"called at {SOURCE.name}:{DOWNLOAD}",
        "the missing wait",
    ):
        assert words in page.text
    assert "memguard waited" in page.text and "must(cuMemsetD8Async" in page.text


def test_html_draws_an_unrepaired_race_as_overlapping_and_the_bytes_to_scale():
    log = log_bytes([race(work(3), work(7, "read", address=hex(0x1000 + 300), size=500), action="reported")])
    page = Page(html_of(stdin=log))
    earlier, later, *bytes_used = spans(page.figures[0], "block", 8)
    assert earlier[0] < later[0] < sum(earlier) and bytes_used == [(0, 4), (3, 5)]
    assert spans(page.figures[0], "row bad", 8) == [(3, 1), (3, 1)] and "within 100 B at 0x112c" in page.text
    assert spans(page.figures[0], "piece", 8) == [] and "memguard waited" not in page.text


def test_run_sums_up_the_wait(tmp_path):
    done = memguard("run", "--", harness.program("two_streams"), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "value=42\nalike=1\n")
    assert re.search(rf"1 fixed{WAITED}\n +#1 +fixed +stream-race +two_streams.cpp:{DOWNLOAD} ", done.stderr)


def test_races_with_different_earlier_sites_stay_apart():
    def in_python(line):
        return work(3, python=[dict(file="/src/train.py", line=line, function="step")])

    sides = [work(3), work(3, stream="stream 0x20"), work(4), in_python(10), in_python(11)]
    got = report(stdin=log_bytes(race(side, rank=rank) for rank, side in enumerate(sides)))
    assert [(site["ranks"], place(site["race"]["earlier"]["location"])) for site in got["findings"]] == [
        ([0, 1], ("solver.cpp", 3)),
        ([2], ("solver.cpp", 4)),
        ([3], ("train.py", 10)),
        ([4], ("train.py", 11)),
    ]


def test_an_address_finds_the_races_that_use_it():
    log = log_bytes([race(work(3), work(7, "read", size=800))])
    found = [len(report("--address", hex(0x1000 + at), stdin=log)["findings"]) for at in (-1, 0, 799, 800)]
    assert found == [0, 1, 1, 0]


def test_a_fault_leads_with_the_launch_of_its_kernel():
    log = log_bytes([fault("attend(float*)", "fill")])
    text = text_of(log)
    assert re.search(r"launched at +solve +/src/solver.cpp:14 +attend\n", text) and "in flight" not in text
    assert "driver-error in the kernel attend, noticed by cuCtxSynchronize: " in text
    assert re.findall(r"(\w+) at +solve +/src/solver.cpp:(\d+)", text) == [
        ("launched", "14"),
        ("noticed", "30"),
    ]
    assert related(log) == [
        (14, "the kernel that failed was launched here: the kernel attend on stream 0x10"),
        (30, "the error was noticed here: cuCtxSynchronize"),
    ]
    assert re.search(r"launched at solve\s+solver.cpp:14", Page(html_of(stdin=log)).text)
    (site,) = report(stdin=log)["findings"]
    assert site["kernel"] == "attend(float*)"
    assert (site["fault"]["rests_on"], site["fault"]["access"]) == ("address", "write")
    assert [one["location"]["line"] for one in site["fault"]["launches"]] == [14, 4]


@pytest.mark.parametrize(
    ("one", "line"),
    [
        (fault("attend", "fill", fitting=1), 6),
        (fault("attend", "fill"), 6),
        (fault("attend", "gather", "fill", blamed=False, fitting=2), 6),
        (fault("attend", "fill", blamed=False, fitting=2), 30),
        (fault("attend", "fill", blamed=False, fitting=0), 30),
        (fault("attend", launches=[dict(call="cuLaunchKernel", kernel="attend", stack=[])]), 30),
    ],
    ids=["named", "named by an older release", "two at one line", "two lines", "none fits", "no stack"],
)
def test_a_fault_stands_at_the_one_line_that_fits(one, line, tmp_path):
    assert lines_in_each_format(one, tmp_path) == [line] * 5


def test_a_fault_stands_at_the_python_line_of_its_launch(tmp_path):
    one = fault("attend") | {"python": [dict(file="/src/solver.cpp", line=90, function="step")]}
    one["fault"]["launches"][0]["python"] = [
        dict(file="/lib/python3/site-packages/torch/nn.py", line=5, function="forward"),
        dict(file="/src/solver.cpp", line=80, function="step"),
    ]
    assert lines_in_each_format(one, tmp_path) == [80] * 5


def test_several_launches_that_fit_are_each_listed_and_none_is_blamed(tmp_path):
    one = fault("attend", "fill", "attend", "innocent", blamed=False, fitting=3)
    one["fault"]["launches"][1]["node"] = 17
    log = log_bytes([one])
    listed = [("6", "attend, 2 launches"), ("4", "fill, node 17 of a graph")]
    summary, text, page = summary_of_run([one], tmp_path), text_of(log), Page(html_of(stdin=log)).text
    assert re.findall(r"may be from +solver.cpp:(\d+) +solve +(.*)", summary) == listed
    assert re.findall(r"may be from +solve +/src/solver.cpp:(\d+) +(.*)", text) == listed
    assert re.findall(r"may be from solve\s+solver.cpp:(\d+)", page) == ["6", "4"]
    assert [line for line, _ in related(log)] == [6, 4]
    for said in (summary, text, page, text_of(log, "-f", "sarif")):
        assert (
            "in one of 3 launches that fit" in said and "launched at" not in said and "innocent" not in said
        )
    (site,) = report(stdin=log)["findings"]
    assert "kernel" not in site and site["fault"]["fitting"] == 3
    assert [launch.get("node") for launch in site["fault"]["launches"]] == [None, 17, None, None]


def test_a_failed_assert_is_shown_with_its_own_line():
    failed = dict(file="/src/index.cu", line=41, function="void pick(T*) [with T = int]", condition="i < n")
    log = log_bytes([fault("attend", **{"assert": failed})])
    assert report(stdin=log)["findings"][0]["fault"]["assert"] == failed
    assert re.search(r"asserted at +pick +/src/index.cu:41 +i < n\n", text_of(log))
    assert re.search(r"asserted at pick\s+/src/index.cu:41: i < n", Page(html_of(stdin=log)).text)
    assert (41, "the assert that failed: i < n") in related(log)


def test_a_lost_context_ranks_first():
    others = [finding(1, site, "out-of-bounds", "refused") for site in (1, 1, 2)]
    failed_call = finding(2, 1, "driver-error", "reported", result=1)
    unfollowed = finding(3, 3, "driver-error", "reported", result=700)
    got = report(stdin=log_bytes([*others, failed_call, unfollowed, fault("attend", rank=4)]))
    assert [site["ranks"] for site in got["findings"]] == [[3], [4], [1], [1], [2]]


def test_one_launch_is_one_site_wherever_its_fault_is_noticed():
    log = [fault("attend", rank=1, noticed=31, call="cuMemcpyDtoH"), fault("attend")]
    (site,) = report(stdin=log_bytes(log))["findings"]
    assert (site["ranks"], site["call"], site["stack"][0]["line"]) == ([0, 1], "cuCtxSynchronize", 30)


def test_a_race_is_certain_only_where_its_log_says_so():
    records = [race(work(line), rank=line) for line in (1, 2, 3)]
    records[0]["race"]["certain"], records[1]["race"]["certain"], records[2]["race"]["learned"] = (
        True,
        False,
        True,
    )
    got = [site["race"] for site in report(stdin=log_bytes(records))["findings"]]
    assert [(one.get("certain"), one["learned"]) for one in got] == [
        (True, False),
        (False, False),
        (None, True),
    ]


def test_pairs_that_were_not_judged_are_counted(tmp_path):
    records = [record("summary", rank, not_judged=rank) for rank in range(3)]
    assert "3 pairs of lines were not judged" in summary_of_run(records, tmp_path)
    assert "3 pairs of lines were not judged" in text_of(log_bytes(records))
    assert report(stdin=log_bytes(records))["totals"]["not_judged"] == 3
    assert "judged" not in summary_of_run(records[:1], tmp_path)


def test_a_fault_that_no_launch_fits_blames_none():
    log = log_bytes([fault("attend", "fill", blamed=False)])
    text = text_of(log)
    assert re.findall(r"in flight from .*:(\d+) +(\w+)", text) == [("6", "attend"), ("4", "fill")]
    assert "launched at" not in text and [line for line, _ in related(log)] == [6, 4]


def test_faults_of_different_kernels_stay_apart():
    log = [fault("attend", "fill"), fault("attend", rank=1), fault("fill", "attend", rank=2)]
    got = report(stdin=log_bytes(log))
    assert [(site["kernel"], site["ranks"]) for site in got["findings"]] == [
        ("attend", [0, 1]),
        ("fill", [2]),
    ]


@pytest.mark.simulator
def test_the_launch_behind_a_real_fault_is_resolved(tmp_path):
    harness.guarded("launch_cases", "fault_on_host_memory", folder=tmp_path)
    (site,) = report(tmp_path / harness.LOG_NAME)["findings"]
    likely = site["fault"]["launches"][0]
    assert likely["kernel"] == site["kernel"] == "load_word(unsigned int const*)"
    assert likely["location"]["binary"] == "found" and likely["location"]["line"] > 0


def odd_records():
    """Values of the wrong type, missing keys, and the largest numbers."""
    most = 2**64 - 1
    odd = [None, 5, "x", [], {}, [5, None, {}], dict(earlier=5, later={}, launches=5)]
    odd += [dict(earlier={}, later={}, launches=[5, {}, dict(stack=7)], fitting=most, **{"assert": 5})]
    records = [finding(n, n, race=value, fault=value, kernel=value) for n, value in enumerate(odd)]
    edges = [(hex(most), most), ("0x0", most), (hex(most - 1), 0), ("nowhere", -1)]
    for n, (address, size) in enumerate(edges, len(odd)):
        records.append(race(work(n, address=address, size=size), rank=n, waited_us=most))
    return [*records, record("summary", 0, waited_us=most), record("summary", 1, waited_us=most)]


@pytest.mark.parametrize("form", FORMATS)
def test_odd_values_cost_no_finding(form):
    done = memguard("report", "-f", form, stdin=log_bytes(odd_records()))
    assert (done.returncode, done.stderr) == (1, "") and not re.search(r"\b(nan|inf)\b", done.stdout)
    if form == "json":
        got = json.loads(done.stdout)
        assert [count for _, _, count in counts(got)] == [1] * 12 and got["totals"]["waited_us"] == 2**64 - 1


def named(name, rank=0):
    side = work(3, call=name, kernel=name, stream=name, stack=[frame(name, name, 1, name, rank)])
    failed = dict(file=name, line=1, function=name, condition=name)
    launches = dict(rests_on=name, access=name, launches=[side, side], fitting=2, **{"assert": failed})
    return [
        race(side, side | {"use": name}, rank),
        finding(rank, 2 + rank, kernel=name, fault=launches),
        finding(rank, 20 + rank, fault=launches),
    ]


@pytest.mark.parametrize("form", FORMATS)
def test_names_of_work_cannot_steer_a_terminal(form):
    text = text_of(log_bytes(named("a\x1b[2J\x9b\u202e\rb")), "-f", form)
    assert "[2J" in text and not set(text) & set("\x1b\x9b\u202e\r")


def test_in_a_browser_names_stay_text_and_no_label_covers_another(real_log, tmp_path):
    pointer = work(3, "output", kernel="at::native::" + "vectorized_elementwise_kernel" * 4, size=1)
    by_the_cpu = dict(call="the CPU", use="write", address="0x1000", size=400, stack=[])
    records = [race(pointer, pointer, 1), race(work(3, "read"), by_the_cpu, 2, action="reported")]
    records += named(MARKUP, 3) + named("é" * 200, 4)
    html = html_of(stdin=real_log + log_bytes(records))
    assert not [tag for tag, keys in Page(html).elements if tag in ("script", "img") or "onerror" in keys]
    html = html.replace("Content-Security-Policy", "x").replace("</body>", MEASURE + "</body>")
    page = Page(in_browser(html, tmp_path, "--window-size=1280,900"))
    measured = json.loads(dict(page.elements)["body"]["data-measured"])
    assert measured["faults"] == [] and measured["labels"] > 50
    assert MARKUP in page.text and "\ufffd" not in page.text


@pytest.mark.simulator
@pytest.mark.parametrize(("version", "verdict"), [("12.3", "note"), ("12.4", "ok")])
def test_doctor_says_when_the_driver_gives_no_parameter_layout(version, verdict, tmp_path):
    done = memguard("doctor", cwd=tmp_path, env={"CUDASIM_DRIVER_VERSION": version})
    assert done.returncode == 0 and re.search(rf"^{verdict} +kernels ", done.stdout, re.M), done.stdout
    for words in (
        "too old",
        "cuFuncGetParamInfo, CUDA 12.4",
        "only the checks of kernels' arguments are lost",
    ):
        assert (words in done.stdout) == (verdict == "note")


def demo(build):
    env = harness.environment(None if harness.REAL_DRIVER else {"LD_LIBRARY_PATH": None})
    command = [harness.ROOT / "tools" / "demo", build]
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)


def test_the_demo_shows_both_faults_bare_and_repaired(tmp_path):
    for part in ("bin", "lib", "sim", "tests"):
        (tmp_path / part).symlink_to(harness.BUILD / part)
    done = demo(tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = [re.split("  +", line.strip()) for line in done.stdout.splitlines()]
    assert ["0, 2, 4", "0", "error 1", "0, 2"] in rows
    assert ["waits for an event", "42", "42"] in rows and ["does not wait", "0", "42"] in rows
    assert "fixed stream-race in cuMemcpyDtoHAsync" in done.stdout
    got = report(tmp_path / "demo.jsonl")
    assert sorted(counts(got)) == [("sparse-span", "fixed", 1), ("stream-race", "fixed", 1)]


def test_the_demo_names_what_a_build_folder_lacks(tmp_path):
    done = demo(tmp_path)
    assert done.returncode == 2 and "libmemguard.so is missing" in done.stderr
