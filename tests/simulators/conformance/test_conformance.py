"""The driver in use gives the answers that memguard relies on."""

import harness


def test_driver_conforms():
    run = harness.bare("conformance", *(["--fatal"] if harness.FATAL_ALLOWED else []), timeout=120)
    assert run.status == 0, str(run)
    assert run.stdout.endswith(" 0 mismatches\n"), str(run)
    if not harness.REAL_DRIVER:
        assert " 0 skipped" in run.stdout, str(run)
