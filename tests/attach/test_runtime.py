"""Programs that use the CUDA runtime. A repair must leave nothing for cudaGetLastError."""

import harness
import pytest
import toolkit
from case_checks import DELIVERED, REJECTED, CaseTests, Correct, Fault, assert_facts

pytestmark = pytest.mark.gpu

CLEAN = {**DELIVERED, "last_error": 0}
FAILS = {**REJECTED, "last_error": 1}
PADDING_MIXED_IN = {**CLEAN, "bytes": "wrong"}


def repaired(name, rule, call, guarded=CLEAN, bare=FAILS, twin=None, **details):
    return Fault(name, rule, "fixed", call, bare=bare, guarded=guarded, twin=twin, **details)


class RuntimeTests(CaseTests):
    faults = [
        repaired("sparse_column_from_row_0", "sparse-span", "cuMemcpy2DUnaligned", {**CLEAN, "digits": 2}),
        repaired("sparse_column_from_row_1", "sparse-span", "cuMemcpy2DUnaligned", {**CLEAN, "digits": 24}),
        # cudaMemcpy2D has no offsets, so this one starts at block 2, and its span takes in the hole at 3.
        repaired("dense_column_from_row_1", "sparse-span", "cuMemcpy2DUnaligned", {**CLEAN, "digits": 24}),
        repaired("rows_downloaded_as_uploads", "wrong-direction", "cuMemcpyHtoD", twin=CLEAN, count=66),
        repaired("captured_sparse_upload", "sparse-span", "cuMemcpy2DAsync"),
        repaired("sparse_fill", "sparse-span", "cuMemsetD2D8"),
        repaired("upload_across_registrations", "split-registration", "cuMemcpyHtoD"),
        repaired("overlapping_shift", "overlap", "cuMemcpyDtoD", bare={"result": 0}, racy=True),
        repaired("batch_on_the_legacy_stream", "batch-unsupported", "cuMemcpyBatchAsync"),
        Fault(
            "padded_image_download",
            "pitch-ignored",
            "reported",
            "cuMemcpyDtoH",
            PADDING_MIXED_IN,
            PADDING_MIXED_IN,
            twin=None,
            says=[528, 1024, "allocate_image"],
        ),
        Fault(
            "upload_past_the_end",
            "out-of-bounds",
            "refused",
            "cuMemcpyHtoD",
            FAILS,
            FAILS,
            CLEAN,
            says=[256, 16384, "case_upload_past_the_end"],
        ),
    ]
    correct = [
        Correct("dense_column_from_row_0", {**CLEAN, "digits": 2}),
    ]

    @pytest.fixture(autouse=True)
    def built(self):
        if not (harness.PROGRAMS / self.program).exists():
            pytest.skip("the toolkit has no such runtime")


class TestStaticRuntime(RuntimeTests):
    program = "runtime_static_legacy"

    def test_a_padded_image_can_be_fixed(self):
        run = harness.guarded(self.program, "padded_image_download", rules="pitch-ignored=fix")
        assert_facts(run, CLEAN)
        assert run.verdicts == [("pitch-ignored", "fixed")]


class TestStaticRuntimePerThread(RuntimeTests):
    program = "runtime_static_per_thread"


class TestSharedRuntime(RuntimeTests):
    program = "runtime_shared_legacy"


class TestSharedRuntimePerThread(RuntimeTests):
    program = "runtime_shared_per_thread"


def test_symbols(tmp_path):
    run = harness.guarded(toolkit.nvcc("tests/attach/symbols.cu", tmp_path / "symbols"))
    expected = {"to": 0, "from": 0, "text": "there and back", "overrun": 1, "kept": "there and back"}
    assert (run.status, run.facts) == (0, expected), str(run)
    assert [action for _, action in run.verdicts] == ["refused"] and run.summary["copies"] >= 4, str(run)
