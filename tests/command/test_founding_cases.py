"""Each row of the manual's table of faults leads to its source line, by the command that it gives."""

import re
import shlex

import harness
import pytest
import toolkit
from command_support import memguard, place, report

MANUAL = (harness.ROOT / "docs" / "cuda.md").read_text()
ROWS = re.findall(r"^\| [^|]+ \| `(.*?)memguard (run .+?)` \| (\w+) `([\w-]+)` \| `(.+)` \|$", MANUAL, re.M)


def test_the_table_has_every_founding_case():
    rules = "sparse-span host-access wrong-direction pitch-ignored out-of-bounds peer-unreachable"
    assert [row[3] for row in ROWS] == rules.split()


@pytest.mark.parametrize(
    ("variables", "command", "action", "rule", "code"),
    [
        pytest.param(*row, id=row[3], marks=[pytest.mark.simulator] if "FAKE" in row[0] else [])
        for row in ROWS
    ],
)
def test_from_a_fault_to_its_line(variables, command, action, rule, code, tmp_path):
    env = dict(word.split("=") for word in variables.split()) | {"PATH": harness.PROGRAMS}
    if "cublas" in command:
        env |= toolkit.search_path("libcublas.so.13")
    done = memguard(*shlex.split(command), cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    site = report("--rule", rule, cwd=tmp_path, status=1)["findings"][0]
    name, line = place(site["location"])
    # The programs may have been built in another checkout.
    source = harness.ROOT / "tests" / site["location"]["file"].rpartition("/tests/")[2]
    assert site["action"] == action and code in source.read_text().splitlines()[line - 1]
    assert re.search(rf"{action} +{rule} +{name}:{line} ", done.stderr)
    assert f"{name}:{line}" in memguard("report", cwd=tmp_path).stdout
