"""Turns a table of faulty cases into tests: bare, guarded, in report mode and in strict mode.

A test module subclasses CaseTests, and names its program, its faults and its correct cases.
"""

import re
import signal
from dataclasses import dataclass, field

import harness
import pytest
from case_runner import case_names, run_cases

DELIVERED = {"result": 0, "bytes": "right"}
GATED = {**DELIVERED, "waited": 0}
REJECTED = {"result": 1, "bytes": "untouched"}
WRONG = {"result": 0, "bytes": "wrong"}
# Ways to die: the signal that ends the process, or the error that sticks to its context.
SEGFAULTS = {"signal": signal.SIGSEGV}
ABORTS = {"signal": signal.SIGABRT}
LAUNCH_FAILS = {"sticky": 719}


@dataclass
class Correct:
    """A case that must do the same with and without memguard, and raise nothing."""

    name: str
    facts: dict = field(default_factory=lambda: DELIVERED)
    only: str = ""  # "gpu" or "simulator"
    env: dict = field(default_factory=dict)  # for the driver, and for memguard when it is there


@dataclass
class Fault:
    """A faulty case, and what must come of it."""

    name: str
    rule: str
    action: str
    call: str
    bare: dict = field(default_factory=lambda: REJECTED)  # the facts that it notes without memguard
    guarded: dict | None = None  # by default DELIVERED if fixed, and else REJECTED
    twin: dict | None = field(default_factory=lambda: DELIVERED)  # None: it has no twin of its own
    count: int | None = 1  # of findings; None for one or more
    says: tuple = ()  # numbers and names in the message; "at_..." is an address that the case noted
    ranges: tuple = ()  # (kind, state) of ranges in the record
    pieces: int | None = None  # the fewest plain copies that do the job
    fatal: tuple = ()  # the modes in which it kills a context
    also_breaks: str = ""  # a second rule, which may be the one that an unrepaired call is logged under
    racy: bool = False  # the bare driver's bytes differ from run to run
    certain: bool = True  # false for a race that is only likely, which strict mode repairs too
    only: str = ""
    env: dict = field(default_factory=dict)


def race(name, call, *says, rule="stream-race", bare=WRONG, **details):
    """A fault that a wait repairs."""
    return Fault(name, rule, "fixed", call, bare, says=("Waited", *says), **details)


UNGUARDED = ("bare", "report")


def mentions(text, item):
    """Whether the text has a name, or a number in any usual spelling."""
    if isinstance(item, str):
        return item in text
    spellings = [f"{item}", f"{item:,}"]
    for shift, unit in ((10, "KiB"), (20, "MiB"), (30, "GiB"), (40, "TiB")):
        if item >= 1 << shift:
            spellings.append(f"{item / (1 << shift):g} {unit}")
    return any(re.search(rf"(?<![\w.]){re.escape(spelling)}(?!\d)", text) for spelling in spellings)


def functions(stack):
    return " ".join(frame.get("function", "") for frame in stack)


def assert_facts(run, expected):
    if "signal" in expected:
        assert run.status == -expected["signal"] and "== passed" not in run.stdout, str(run)
        return
    assert run.status == (1 if "sticky" in expected else 0), str(run)
    if harness.REAL_DRIVER and expected == LAUNCH_FAILS:  # which of the two depends on the engine that copies
        expected = {"sticky": 700} if run.facts.get("sticky") == 700 else expected
    assert {key: run.facts.get(key) for key in expected} == expected, str(run)


def results(run, ignored=()):
    """What two runs of a case have in common, if they did the same."""
    kept = {key: value for key, value in run.facts.items() if not key.startswith(("at_", *ignored))}
    return run.status, kept


def assert_record(fault, run):
    first = run.findings[0]
    message = "\n".join(first["message"])
    assert first["call"] == fault.call, str(run)
    assert "case_" in functions(first["stack"]), first["stack"]
    assert run.stderr.count(f"{fault.action} {fault.rule} in {fault.call}") == 1, str(run)
    for item in fault.says:
        wanted = hex(run.facts[item]) if str(item).startswith("at_") else item
        assert mentions(run.stderr, wanted), f"{wanted!r} is not in\n{run.stderr}"
    assert all(line.strip() in run.stderr for line in message.splitlines()), str(run)
    logged = [(item["kind"], item["state"]) for item in first.get("ranges", [])]
    assert set(fault.ranges) <= set(logged), first.get("ranges")
    if "at_fault" in run.facts:
        assert int(first["address"], 16) == run.facts["at_fault"], str(run)
    if fault.action == "refused" and "result" in run.facts:
        assert first["result"] == run.facts["result"], str(run)
    if fault.pieces is not None:
        by_kernel = any(piece["step"] == "strided" for piece in first["pieces"])
        assert by_kernel or first["piece_count"] == fault.pieces, first["pieces"]
    # Of several calls or entries, the case notes the last or the whole, and the record has the first.
    if "at_source" in run.facts and "transfer" in first and fault.count == 1 and "Batch" not in fault.call:
        transfer = first["transfer"]
        for key in ("width", "height", "depth"):
            assert transfer[key] == run.facts[key], transfer
        for end in ("source", "destination"):
            assert int(transfer[end]["first"], 16) == run.facts[f"at_{end}"], transfer


def _marks(case, mode):
    marks = [getattr(pytest.mark, case.only)] if case.only else []
    if mode in getattr(case, "fatal", ()):
        marks.append(pytest.mark.fatal)
    return marks


def _runs_here(case, mode):
    wrong_driver = case.only == ("simulator" if harness.REAL_DRIVER else "gpu")
    return not wrong_driver and (harness.FATAL_ALLOWED or mode not in getattr(case, "fatal", ()))


def _label(case):
    return "-".join([case.name, *map(str, case.env.values())])


class CaseTests:
    program = ""
    faults = ()
    correct = ()
    tested_elsewhere = ()

    @classmethod
    def correct_cases(cls):
        twins = [Correct(f"{f.name}.twin", f.twin, f.only, f.env) for f in cls.faults if f.twin is not None]
        return [*twins, *cls.correct]

    def pytest_generate_tests(self, metafunc):
        def parametrize(argument, cases, mode):
            if argument in metafunc.fixturenames:
                params = [pytest.param(case, id=_label(case), marks=_marks(case, mode)) for case in cases]
                metafunc.parametrize(argument, params)

        mode = metafunc.function.__name__.removeprefix("test_")
        parametrize("fault", self.faults, mode)
        parametrize("correct", self.correct_cases(), "guarded")

    @pytest.fixture
    def outcome(self, once):
        """outcome(case, mode) runs the case, in one process with all others that have its settings."""

        def run_together(mode, env):
            cases = [*self.faults, *self.correct_cases()]
            names = [case.name for case in cases if case.env == env and _runs_here(case, mode)]
            if mode == "bare":
                return run_cases(harness.bare, self.program, names, env=env)
            if mode == "guarded":
                return run_cases(harness.guarded, self.program, names, env=env)
            env = {**env, "MEMGUARD_RULES": None}  # rules would outrank the mode
            return run_cases(harness.guarded, self.program, names, env=env, mode=mode)

        def lookup(case, mode):
            # The bare driver does not read memguard's settings, so they need no process of their own.
            plain = {key: value for key, value in case.env.items() if not key.startswith("MEMGUARD_")}
            listed = any(other.name == case.name and other.env == plain for other in self.faults)
            env = plain if mode in UNGUARDED and listed else case.env
            run = once((self.program, mode, env), lambda: run_together(mode, env))[case.name]
            if "skipped" in run.facts:
                pytest.skip(run.facts["skipped"])
            return run

        return lookup

    def test_bare(self, fault, outcome):
        expected = dict(fault.bare)
        if fault.racy and harness.REAL_DRIVER:
            expected.pop("bytes", None)
        assert_facts(outcome(fault, "bare"), expected)

    def test_guarded(self, fault, outcome):
        run = outcome(fault, "guarded")
        assert_facts(run, fault.guarded or (DELIVERED if fault.action == "fixed" else REJECTED))
        assert run.verdicts[:1] == [(fault.rule, fault.action)], str(run)
        if fault.count is not None:
            assert run.verdicts == [(fault.rule, fault.action)] * fault.count, str(run)
        assert_record(fault, run)

    def test_report(self, fault, outcome):
        run, bare = outcome(fault, "report"), outcome(fault, "bare")
        ignored = ("bytes",) if fault.racy else ()
        # A real driver that launches a graph reads its own record of freed memory, and may crash there.
        may_die = harness.REAL_DRIVER and fault.call == "cuGraphLaunch" and "sticky" in bare.facts
        dies = may_die and run.status == -signal.SIGSEGV
        assert dies or results(run, ignored) == results(bare, ignored), f"{run}\n\nbare: {bare}"
        assert run.findings and run.findings[0]["rule"] in (fault.rule, fault.also_breaks), str(run)
        allowed = {"reported"} if run.facts.get("result") == 0 else {"reported", "refused"}
        assert run.findings[0]["action"] in allowed, str(run)

    def test_correct(self, correct, outcome):
        bare, run = outcome(correct, "bare"), outcome(correct, "guarded")
        assert_facts(bare, correct.facts)
        assert results(run) == results(bare), f"{run}\n\nbare: {bare}"
        assert not run.findings and not run.records("warning") and not run.stderr, str(run)

    @pytest.mark.simulator
    def test_strict_mode_refuses_what_would_be_fixed(self, outcome):
        for fault in self.faults:
            if fault.action == "fixed" and not fault.env and _runs_here(fault, "strict"):
                run = outcome(fault, "strict")
                if not fault.certain:
                    assert run.verdicts[:1] == [(fault.rule, "fixed")], str(run)
                    assert_facts(run, fault.guarded or DELIVERED)
                    continue
                assert run.verdicts[:1] == [(fault.rule, "refused")], str(run)
                assert run.status == 0 and run.facts["result"] != 0, str(run)
                assert fault.bare.get("bytes") != "untouched" or run.facts["bytes"] == "untouched", str(run)
        for correct in self.correct_cases():
            if not correct.env and _runs_here(correct, "strict"):
                run = outcome(correct, "strict")
                assert_facts(run, correct.facts)
                assert not run.findings, str(run)

    def test_every_case_is_in_the_table(self):
        listed = {case.name for case in [*self.faults, *self.correct_cases()]}
        assert set(case_names(self.program)) == listed | set(self.tested_elsewhere)
