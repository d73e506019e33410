"""Each `console` block of the manual is what its command prints, but for what differs from run to run."""

import re
import sys
from pathlib import Path

import harness
import pytest
import toolkit

PAGES = [harness.ROOT / "README.md", *sorted((harness.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```console\n\$ (.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXAMPLES = [(page, command, text) for page in PAGES for command, text in BLOCK.findall(page.read_text())]
VARYING = [
    r"0x[0-9a-f]+",
    r"pid \d+( on [^\s:,]+)?",
    r"[\d.]+ (µs|ms)",
    r"\d{4}-\d\d-\d\d [\d:]+",
    r"(?<=[ :])/\S*/",
    r"(?<=\.cpp:)\d+|(?<=\.c:)\d+",
]


def steady(line):
    return " ".join(re.sub("|".join(VARYING), "", line).split())


def output_of(command):
    folders = [harness.COMMAND.parent, harness.PROGRAMS, Path(sys.executable).parent, "/usr/bin", "/bin"]
    env = {"PATH": ":".join(map(str, folders)), **toolkit.search_path("libcublas.so.13")}
    script = f"ln -s '{harness.ROOT}/examples' .; {{ {command}; }} 2>&1"
    return harness.bare("/bin/bash", "-c", script, env=env, timeout=150).stdout


def marks_of(command, shown):
    if "examples/" not in command:
        return [pytest.mark.simulator]
    return [pytest.mark.gpu, *([pytest.mark.fatal, pytest.mark.faults] if "driver-error" in shown else [])]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        pytest.param(
            command,
            text,
            id=page.name,
            marks=marks_of(command, text),
        )
        for page, command, text in EXAMPLES
    ],
)
def test_an_example_is_real_output(command, shown):
    output = output_of(command)
    lines = iter(map(steady, output.splitlines()))
    assert [line for line in shown.splitlines() if steady(line) not in lines] == [], output


def test_no_message_is_shown_outside_an_example():
    assert len(EXAMPLES) > 8
    for page in PAGES:
        assert not re.search(
            r"^ *memguard: (fixed|refused|reported) ", BLOCK.sub("", page.read_text()), re.MULTILINE
        ), page


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, f"{page.name}: {path}#{anchor}"
