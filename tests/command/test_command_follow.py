"""`report --follow`."""

import contextlib
import subprocess

import harness
from command_support import finding, log_bytes, memguard, record


@contextlib.contextmanager
def following(*arguments):
    command = [harness.COMMAND, "report", "--follow", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, (line.strip() for line in process.stdout if line.startswith(("#", "Out of")))
        finally:
            process.kill()


def test_records_are_shown_as_their_lines_end(tmp_path):
    log = tmp_path / "memguard.jsonl"
    second = log_bytes([finding(site=2, rule="unmapped", action="refused")])
    log.write_bytes(log_bytes([finding(), finding(first=False)]) + second[:40])
    with following(tmp_path) as (process, heads):
        assert next(heads) == "#1 fixed overlap in cuMemcpy: rank 0, once"
        with log.open("ab") as file:
            file.write(second[40:])
        assert next(heads) == "#2 refused unmapped in cuMemcpy: rank 0, once"
        repeats = finding(1, first=False, count=128) | {"type": "repeats"}
        (tmp_path / "job.out").write_bytes(
            b"epoch 1\n" + log_bytes([finding(1), repeats, record("memory", stack=[])])
        )
        assert next(heads) == "#1 fixed overlap again: rank 1, once"
        assert next(heads) == "#1 fixed overlap again: rank 1, 128 times"
        assert next(heads) == "Out of memory"
        process.terminate()
        assert process.wait(30) == 1 and process.stderr.read() == ""


def test_a_log_that_is_not_there_yet_is_waited_for_and_filtered(tmp_path):
    with following("--rule", "unmapped", tmp_path / "log") as (process, heads):
        assert "waiting" in process.stderr.readline()
        (tmp_path / "log").write_bytes(log_bytes([finding(), finding(site=2, rule="unmapped")]))
        assert next(heads) == "#1 fixed unmapped in cuMemcpy: rank 0, once"


def test_a_pipe_is_followed_to_its_end():
    assert memguard("report", "--follow", stdin=log_bytes([record("process")])).returncode == 0
    done = memguard("report", "--follow", stdin=log_bytes([finding()]))
    assert done.returncode == 1 and "what happened" in done.stdout
    assert "--follow writes text" in memguard("report", "--follow", "-f", "json", stdin=b"").stderr
