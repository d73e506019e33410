"""Each linear copy and each fill is wrapped, in both its variants, and its arguments are read right."""

from case_checks import CaseTests, Fault

WITH_ASYNC = ["Memcpy", "MemcpyHtoD", "MemcpyDtoH", "MemcpyDtoD", "MemcpyPeer"]
WITH_ASYNC += [f"Memset{shape}{bits}" for shape in ("D", "D2D") for bits in (8, 16, 32)]
NAMES = [name + suffix for name in WITH_ASYNC for suffix in ("", "Async")] + ["MemcpyAtoD", "MemcpyDtoA"]


class TestEntries(CaseTests):
    program = "entry_cases"
    faults = [
        Fault(
            name, "out-of-bounds", "refused", f"cu{name}", count=2, says=[1700, 800 if "2D" in name else 2400]
        )
        for name in NAMES
    ]
