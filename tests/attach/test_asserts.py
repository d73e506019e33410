"""A device-side assert is overheard, and printed as ever."""

import harness
import pytest

HEARD = {"file": "range.cu", "line": 42, "function": "void in_range(unsigned int)", "condition": "ok != 0"}
LINE = "{file}:{line}: {function}: block: [0,0,0], thread: [{0},0,0] Assertion `{condition}` failed."


@pytest.mark.fatal
@pytest.mark.parametrize("bind_now", [None, "1"])
@pytest.mark.parametrize("launch", [harness.bare, harness.guarded])
def test_the_first_assert_is_heard_and_all_are_printed(launch, bind_now):
    run = launch("assert_cases", "many_threads_assert", env={"LD_BIND_NOW": bind_now})
    assert (run.status, run.facts) == (0, {"result": 710, **HEARD}), str(run)
    printed = sorted(line for line in run.stderr.splitlines() if line.startswith("range.cu"))
    lines = {LINE.format(thread, **HEARD) for thread in range(1024)}
    # A GPU ends the warps that have yet to fail.
    assert printed and printed == sorted(lines & set(printed) if harness.REAL_DRIVER else lines), str(run)


def test_nothing_is_heard_of_an_assert_that_holds():
    run = harness.bare("assert_cases", "many_threads_assert.twin")
    assert (run.status, run.facts) == (0, {"result": 0}), str(run)
