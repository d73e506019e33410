"""Runs the named cases of a program that is built on case_frame.h.

A GPU context costs about a second, so many cases share a process, and its output and log are cut at the
marks that the frame prints. When a case ends the process, a new one takes the remaining cases.
"""

import re

import harness

_MARK = re.compile(r"^== case (\S+) log (\d+)\n", re.MULTILINE)
# It is about the whole process, and not about the last case.
_COUNT_AT_EXIT = re.compile(
    r"^memguard: \d+ finding.*\n(memguard: WARNING: the exit status.*\n.*\n)?\Z", re.MULTILINE
)


def case_names(program):
    run = harness.bare(program, "--list")
    assert run.status == 0, str(run)
    return run.stdout.split()


def _sections(text):
    """(case, size of the log at its start, its text) for each mark."""
    parts = _MARK.split(text)[1:]
    return list(zip(parts[0::3], map(int, parts[1::3]), parts[2::3], strict=True))


def run_cases(launch, program, names, **settings):
    """A Run for each case. `launch` is harness.bare or harness.guarded, and gets the settings."""
    runs = {}
    while remaining := [name for name in names if name not in runs]:
        whole = launch(program, *remaining, **settings)
        sections = _sections(whole.stdout)
        assert sections, str(whole)
        errors = {name: text for name, _, text in _sections(_COUNT_AT_EXIT.sub("", whole.stderr))}
        log = whole.files.get(harness.LOG_NAME, b"")
        ends = [start for _, start, _ in sections[1:]] + [len(log)]
        for (name, start, out), end in zip(sections, ends, strict=True):
            verdict = re.search(r"^== (passed|failed)$", out, re.MULTILINE)
            status = int(verdict[1] == "failed") if verdict else whole.status or 1
            if name == sections[-1][0] and whole.status < 0:
                status = whole.status  # a crash at exit must not go unseen
            records = harness.parse_log(log[start:end])
            runs[name] = harness.Run([whole.command[0], name], status, out, errors.get(name, ""), records)
    return runs
