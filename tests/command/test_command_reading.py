"""Logs as people bring them give the findings of the clean log, or a message that says why not."""

import codecs
import gzip
import json
import lzma
import os
import pty
import random
import re
import select
import subprocess

import harness
import pytest
from command_support import FIXTURE, MIB, counts, finding, log_bytes, memguard, record, report

CLEAN = FIXTURE.read_bytes()
LINES = CLEAN.splitlines(keepends=True)


def each_line(change):
    return b"".join(change(line) for line in LINES)


def rewritten(**options):
    return each_line(lambda line: json.dumps(json.loads(line), **options).encode() + b"\n")


def in_pieces(line, size):
    return [line[at : at + size] for at in range(0, len(line), size)]


def as_open_mpi(size):
    """A tag before each piece and each line, and another rank's output after each piece."""
    pieces = (b"[1,3]<stdout>:".join([b"", *piece.splitlines(True)]) for piece in in_pieces(CLEAN, size))
    return b"[1,12]<stdout>:\n".join(pieces)


# name: (bytes, lines that are skipped)
FORMS = {
    "no last newline": (CLEAN[:-1], 0),
    "cut in the last record": (CLEAN[:-40], 1),
    "zeros after a crash": (CLEAN + bytes(4096), 0),
    "crlf": (CLEAN.replace(b"\n", b"\r\n"), 0),
    "cr": (CLEAN.replace(b"\n", b"\r"), 0),
    "bom": (codecs.BOM_UTF8 + CLEAN, 0),
    "utf-16": (CLEAN.decode().encode("utf-16"), 0),
    "utf-16 big-endian": (codecs.BOM_UTF16_BE + CLEAN.decode().encode("utf-16-be"), 0),
    "latin-1 in a path": (CLEAN.replace(b'"program":"', b'"program":"/caf\xe9'), 0),
    "blank lines": (each_line(lambda line: b"\n  \n" + line), 0),
    "gzip": (gzip.compress(CLEAN), 0),
    "gzip without its trailer": (gzip.compress(CLEAN)[:-8], 0),
    "gzip in two members": (gzip.compress(CLEAN[:999]) + gzip.compress(CLEAN[999:]), 0),
    "plain after gzip": (gzip.compress(CLEAN[:999]) + CLEAN[999:], 0),
    "given twice": (CLEAN + gzip.compress(CLEAN), 0),
    "open mpi tag": (each_line(lambda line: b"[1,3]<stderr>:" + line), 0),
    "slurm tag": (each_line(lambda line: b" 3: " + line), 0),
    "slurm tag on pieces": (
        each_line(lambda line: b"3: " + b"\n3: ".join(in_pieces(line[:-1], 99)) + b"\n"),
        0,
    ),
    "torchrun tag": (each_line(lambda line: b"[default3]:" + line), 0),
    "coloured": (each_line(lambda line: b"\x1b[32m" + line[:-1] + b"\x1b[0m\n"), 0),
    "other output": (each_line(lambda line: b'epoch 3 {"loss": 0.5}\n{"v": 1}\n' + line), 2 * len(LINES)),
    "binary output": (b"x\xff\xfe\x00\x1f\x8b\x08\xff\xff\xff\n" + CLEAN, 1),
    "progress bar": (each_line(lambda line: b"\r 45%|####" + line), 0),
    "torn record before": (LINES[1][:70] + CLEAN, 1),
    "no newlines": (CLEAN.replace(b"\n", b""), 0),
    "spaced by python": (rewritten(), 0),
    "keys sorted": (rewritten(sort_keys=True), 0),
    "reversed": (b"".join(reversed(LINES)), 0),
    "unknown type and key": (log_bytes([record("later")]) + CLEAN.replace(b'"pid"', b'"new":[1],"pid"'), 0),
    "over-long line": (b"x" * (9 * MIB) + b"\n" + CLEAN, 1),
    "over-nested line": (b'{"v":1,"type":"finding","x":' + b"[" * 9999 + b"]" * 9999 + b"}\n" + CLEAN, 1),
}


@pytest.fixture(scope="module")
def clean():
    return report(FIXTURE, status=1)


def test_the_version_1_fixture(clean):
    assert counts(clean) == [
        ("out-of-bounds", "refused", 1),
        ("use-after-free", "refused", 1),
        ("sparse-span", "fixed", 200),
    ]
    assert clean["totals"]["skipped_lines"] == 0
    sparse = clean["findings"][2]
    assert (sparse["call"], sparse["transfer"]["source"]["pitch"]) == ("cuMemcpy2D", 4 * MIB)
    assert [one["kind"] for one in sparse["ranges"]] == ["reservation", "mapping", "mapping", "mapping"]
    # Later mappings give their stack as the index of the first.
    assert all(one["made"] for one in sparse["ranges"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("piped", [False, True])
def test_each_form_gives_the_same_findings(form, piped, clean, tmp_path):
    data, skipped = FORMS[form]
    (tmp_path / "log").write_bytes(data)
    got = report("-", stdin=data, status=1) if piped else report(tmp_path / "log", status=1)
    assert got["findings"] == clean["findings"]
    assert got["totals"]["skipped_lines"] == skipped


@pytest.mark.parametrize("size", [4096, 1024, 173])
def test_records_that_open_mpi_cut_into_pieces_are_joined(size, clean):
    got = report(stdin=as_open_mpi(size))
    assert got["findings"] == clean["findings"] and got["inputs"][0]["skipped"]["damaged"] == 0


def test_skipped_lines_are_told_by_number():
    text = memguard("report", stdin=b"one\r\ntwo\r\n" + CLEAN[:-40]).stdout
    assert "Skipped 2 lines of other output (first: line 1 of standard input)" in text
    assert f"Skipped 1 line with a damaged or cut-off record (line {len(LINES) + 2} " in text
    assert "no clean exit" in text


def test_concatenated_logs_of_two_processes_add_up():
    both = log_bytes([finding(rank=0)]) + codecs.BOM_UTF8 + log_bytes([finding(rank=1)])
    assert counts(report(stdin=both)) == [("overlap", "fixed", 2)]


def test_a_log_without_its_head_still_counts():
    got = report(stdin=log_bytes([finding(first=False)] * 3))
    assert counts(got) == [("overlap", "fixed", 3)]
    assert "stack" not in got["findings"][0]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"hello\nworld\n", "is not a memguard log"),
        (b'{"name": "x"}\n', "is not a memguard log"),
        (json.dumps(finding(), indent=2).encode(), "jq -c"),
        (b"\x7fELF" + CLEAN, "is a program"),
        (lzma.compress(CLEAN), "xzcat"),
        (b"\x1f\x8b\x08\x00" + bytes(6) + b"\xff" * 99, "damaged gzip"),
        (CLEAN.replace(b'{"v":1,', b'{"v":2,'), "format version 2"),
        (b"[" * (9 * MIB), "limit of 8 MiB"),
        (b'{"v":1,"type":"x","x":' + b"[" * 99 + b"]" * 99 + b"}", "limit of 32 levels"),
        (LINES[1][:99], "line 1 is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_log_gets_a_message(data, words, tmp_path):
    (tmp_path / "input").write_bytes(data)
    done = memguard("report", "input", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("memguard: input ") and words in done.stderr


def test_an_empty_log_is_said_to_be_empty():
    done = memguard("report", "-", stdin=b"")
    assert done.returncode == 0 and "standard input is empty" in done.stdout


def test_an_empty_pipe_does_not_hide_the_logs_in_the_folder(clean):
    assert counts(report(stdin=b"", cwd=FIXTURE.parent, status=1)) == counts(clean)


def test_progress_shows_on_a_terminal_while_reading_lasts():
    ours, theirs = pty.openpty()
    command = [harness.COMMAND, "report", "-"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=theirs
    ) as process:
        for _ in range(600):
            os.write(process.stdin.fileno(), CLEAN)
            if select.select([ours], [], [], 0.05)[0]:
                break
    os.close(theirs)
    assert re.match(rb"\rmemguard: read \d+ MiB", os.read(ours, 99))
    os.close(ours)


def test_one_unreadable_log_fails_the_command_but_spares_the_others(clean, tmp_path):
    got = report(FIXTURE, tmp_path / "absent", status=2)
    assert counts(got) == counts(clean)
    assert "No such file" in got["inputs"][1]["error"]


def test_a_folder_is_searched_for_logs_under_any_name(tmp_path):
    (tmp_path / "deep" / "er").mkdir(parents=True)
    (tmp_path / "deep" / "er" / "0.gz").write_bytes(gzip.compress(log_bytes([finding(rank=0)])))
    (tmp_path / "slurm-7.out").write_bytes(b"noise\n" * 99999 + log_bytes([finding(rank=1)]))
    (tmp_path / "same").symlink_to("slurm-7.out")
    (tmp_path / "loop").symlink_to(".")
    (tmp_path / "weights.bin").write_bytes(random.Random(1).randbytes(MIB))
    os.mkfifo(tmp_path / "pipe.jsonl")
    assert counts(report(tmp_path, status=1)) == [("overlap", "fixed", 2)]
    assert counts(report(cwd=tmp_path, status=1)) == [("overlap", "fixed", 2)]


def test_a_folder_without_logs_is_an_error(tmp_path):
    done = memguard("report", tmp_path)
    assert done.returncode == 2 and "holds no memguard log" in done.stderr


@pytest.mark.parametrize("form", ["text", "json", "sarif", "html"])
def test_absurd_values_crash_no_format(form):
    rng = random.Random(form)
    odd = [0, 1, 2**63, 2**64 - 1, -1, 1.5, "0x0", "0xffffffffffffffff", "", None, [], {}, "<\x1b"]

    def spoil(value, whole=False):
        if not whole and rng.random() < 0.06:
            return rng.choice(odd)
        if isinstance(value, dict):
            return {key: spoil(item) for key, item in value.items()}
        return [spoil(item) for item in value] if isinstance(value, list) else value

    rich = [json.loads(line) for line in LINES if b'"module"' in line]
    records = [
        spoil(one, True) | {"v": 1, "run": str(n), "call": f"call{n}"} for n in range(120) for one in rich
    ]
    done = memguard("report", "--format", form, stdin=log_bytes(records))
    assert done.returncode == 1, done.stderr
    assert done.stdout.count("call") > 200
