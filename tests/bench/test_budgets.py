"""The default level keeps to its budgets of instructions."""

import counting
import harness
import pytest


@pytest.mark.simulator
@pytest.mark.parametrize(("work", "budget"), counting.INSTRUCTION_BUDGETS.items())
def test_instructions_added_with_no_stack(work, budget, record_property):
    harness.tool("valgrind")
    added = counting.instructions(harness.BUILD, work, counting.NO_STACK)
    record_property("figure", f"{work}: {added:.0f} instructions added, of {budget}")
    assert 0 < added <= budget
