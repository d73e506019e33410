"""cuBLAS operands, on the simulated library or the real one."""

import re
import subprocess
import sys
from pathlib import Path

import harness
import pytest
import toolkit
from case_checks import DELIVERED, CaseTests, Correct, Fault

INVALID_VALUE, MAPPING_ERROR, NOT_SUPPORTED = 7, 11, 15
ACCEPTED = {"result": 0}
OLD_BYTES = {"result": 0, "bytes": "wrong"}
REFUSED = {"result": INVALID_VALUE, "bytes": "untouched"}
COPY_FAILS = {"result": MAPPING_ERROR, "bytes": "untouched"}
BATCHED = "cublasSgemmStridedBatched"
FAULTS_THE_GPU = {"only": "simulator"}


@pytest.fixture(autouse=True)
def library_path(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", toolkit.search_path("libcublas.so.13")["LD_LIBRARY_PATH"])


def refused(name, *says, rule="out-of-bounds", call="cublasScopy", bare=ACCEPTED, guarded=REFUSED, **details):
    return Fault(name, rule, "refused", call, bare, guarded, says=says, **details)


def wrapped():
    """Read without nm, which a GPU machine may lack."""
    names = set(re.findall(rb"\0(cublas[A-Z]\w+)(?=\0)", harness.PRELOAD.read_bytes()))
    return {
        name.decode() for name in names if not re.search(rb"Get(PointerMode|Stream|Attribute|Version)", name)
    }


def shapes(*names):
    """The statuses of each call that fits, and of the same with each operand short."""
    run = harness.guarded(sys.executable, Path(__file__).with_name("blas_shapes.py"), *names, timeout=300)
    assert run.status == 0, str(run)
    found = [
        (name, [*map(int, listed.split(","))]) for name, listed in map(str.split, run.stdout.splitlines())
    ]
    assert {verdict for verdict in run.verdicts} == {("out-of-bounds", "refused")}, str(run)
    assert run.summary["refused"] == sum(statuses.count(INVALID_VALUE) for _, statuses in found), str(run)
    return found


@pytest.mark.slow
def test_every_routine_needs_just_what_the_reference_blas_touches():
    names = sorted(name for name in wrapped() if not re.search("etVector|etMatrix|Lt", name))
    found = shapes(*names)
    assert {name for name, _ in found} == set(names)
    assert [(name, got) for name, got in found if got[0] != 0 or set(got[1:]) != {INVALID_VALUE}] == []


def test_matmul_needs_just_what_its_descriptors_say():
    found = dict(shapes("cublasLtMatmul"))
    # An H100 has no kernel for a vector of alphas in this type, and says so if the call gets there.
    first = {"short_bias": INVALID_VALUE, "alpha_vector": NOT_SUPPORTED if harness.REAL_DRIVER else 0}
    operands = dict.fromkeys(["plain", "transposed", "by_rows", "batch", "bias", "short_bias"], 4)
    operands.update(device_scalars=6, alpha_vector=5, no_c=3)
    assert found == {name: [first.get(name, 0), *[INVALID_VALUE] * count] for name, count in operands.items()}


@pytest.mark.simulator  # a GPU has no kernel for some of these
def test_a_bias_has_the_type_that_cublaslt_gives_it():
    found = dict(shapes("biases"))
    assert found.pop("one_triangle") == [0, 0]
    assert list(found.values()) == [[0, INVALID_VALUE]] * 7, found


def test_a_familiar_shape_hides_no_fault():
    found = dict(shapes("familiar"))
    assert list(found.values()) == [[0, 0, 0, INVALID_VALUE, 0]] * 7, found


class TestCublas(CaseTests):
    program = "blas_cases"
    faults = [
        refused(
            "copy_overruns",
            *(300, 1200, 40, "allocate_device"),
            bare={"result": 0, "neighbour": "overwritten"},
            guarded={**REFUSED, "neighbour": "intact"},
            ranges=[("plain", "live")],
        ),
        refused(
            "product_overruns",
            *("C is a 16 x 16 matrix", "ldc = 16", 1024, 512),
            call="cublasSgemm",
            bare={"result": 0, "neighbour": "overwritten"},
            guarded={**REFUSED, "neighbour": "intact"},
        ),
        refused("batch_one_too_long", "4 times with strideC = 24", 384, 288, call=BATCHED),
        refused("interleaved_batch", 288, 284, call=BATCHED),
        refused("batch_with_a_hole", "never mapped", rule="unmapped", call=BATCHED, **FAULTS_THE_GPU),
        refused("factor_under_an_alpha_on_the_device", "A is a 4 x 2 matrix", "is read", call="cublasSgemm"),
        Fault(
            "factor_not_yet_written",
            "stream-race",
            "fixed",
            "cublasSgemm",
            OLD_BYTES,
            says=["cuMemcpyDtoDAsync"],
        ),
        Fault(
            "output_read_too_early",
            "stream-race",
            "fixed",
            "cuMemcpyDtoDAsync",
            OLD_BYTES,
            says=["cublasScopy"],
        ),
        refused("source_too_short", "x has n = 11", "is read", 44, 40),
        refused("strided", "incy = 3", 112, 108),
        refused("backwards", "incy = -3", 112, 108),
        refused("broadcast", "y has n = 101", 404, 400),
        refused("from_a_new_thread", 44, 40),
        refused("freed_operand", "was freed", rule="use-after-free", guarded={"result": INVALID_VALUE}),
        refused("managed_operand", "managed allocation", 44),
        refused("pinned_operand", "pinned allocation", 44),
        refused("sparse_operand", "never mapped", rule="unmapped", **FAULTS_THE_GPU),
        refused(
            "swap_with_read_only",
            "read-only",
            rule="no-access",
            call="cublasSswap",
            guarded={"result": INVALID_VALUE, "bytes": "right"},  # no change was expected
            **FAULTS_THE_GPU,
        ),
        refused(
            "null_operand", "null pointer", guarded={"result": INVALID_VALUE}, twin=None, **FAULTS_THE_GPU
        ),
        refused(
            "absurd_increment",
            "address space",
            guarded={"result": INVALID_VALUE},
            twin=None,
            **FAULTS_THE_GPU,
        ),
        refused(
            "alpha_on_the_device", "alpha has 8 B", call="cublasDscal", guarded={"result": INVALID_VALUE}
        ),
        refused("captured_overrun", 400, 40, guarded={"result": INVALID_VALUE}),
        refused(
            "set_vector_overruns",
            "incy = 2",
            76,
            72,
            call="cublasSetVector",
            bare=COPY_FAILS,
            guarded=COPY_FAILS,
        ),
        refused(
            "get_matrix_overruns",
            "lda = 8",
            424,
            280,
            call="cublasGetMatrixAsync",
            bare=COPY_FAILS,
            guarded=COPY_FAILS,
        ),
        refused(
            "leading_dimension_too_small",
            *("ldb = 4", 32, 16),
            rule="bad-pitch",
            call="cublasSetMatrix",
            bare=COPY_FAILS,
            guarded=COPY_FAILS,
        ),
        refused(
            "set_vector_backwards",
            "incy = -1",
            rule="bad-pitch",
            call="cublasSetVector",
            bare=REFUSED,
            twin=None,
        ),
        Fault(
            "get_sparse_vector",
            "sparse-span",
            "fixed",
            "cuMemcpy2DUnaligned",
            COPY_FAILS,
            says=["from cublasGetVector"],
        ),
    ]
    correct = [
        Correct("captured_before_its_memory_exists"),
        Correct("captured_with_placeholders"),
        Correct("batch_of_two_allocations"),
        Correct("matrix_on_several_mappings"),
        Correct(
            "products_with_nothing_to_add",
            {**DELIVERED, "no_columns": 0, "unchanged": 0, "short_columns": 7, "no_inner": 0},
        ),
        Correct("other_triangle_on_another_stream"),
        Correct("operand_reused_after_a_dot_product"),
        Correct("graph_owned_memory"),
        Correct("memory_that_memguard_never_saw"),
        Correct("registered_host_memory"),
        Correct("calls_that_do_nothing", {**DELIVERED, "scal_by_0": 0, "scal_backwards": 0, "no_handle": 1}),
        Correct("axpy_of_zero"),
        Correct("legacy_interface"),
    ]
    tested_elsewhere = ["every_entry_point"]

    def test_report_mode_has_one_finding_for_each_fault(self, outcome):
        for fault in self.faults:
            if not (fault.only and harness.REAL_DRIVER):
                run = outcome(fault, "report")
                assert len(run.findings) == 1, str(run)

    def test_the_vector_calls_of_a_linked_program(self):
        run = harness.guarded(self.program, "every_entry_point")
        statuses = re.findall(r"^(cublas\w+)=s(\w+)$", run.stdout, re.MULTILINE)
        linked = {
            name
            for name in wrapped()
            if re.search("copy|swap|axpy|scal|etVector|etMatrix", name, re.IGNORECASE)
        }
        assert run.status == 0 and {name for name, _ in statuses} == linked, str(run)

        def expected(name):
            return (
                "0b"
                if "etVector" in name or "etMatrix" in name
                else "07"
                if "scal" in name.lower()
                else "077"
            )

        assert [(name, got) for name, got in statuses if got != expected(name)] == []
        assert run.verdicts == [("out-of-bounds", "refused")] * sum(len(got) - 1 for _, got in statuses)


def test_the_example():
    bare, guarded = harness.bare("cublas_overrun"), harness.guarded("cublas_overrun")
    assert bare.facts == {"status": 0, "weight": 0}, str(bare)
    assert guarded.facts == {"status": INVALID_VALUE, "weight": 1}, str(guarded)
    assert guarded.verdicts == [("out-of-bounds", "refused")]
    assert guarded.summary["allocations"] > 3, "the handle's own memory is tracked too"


@pytest.mark.simulator
class TestPolicy:
    @pytest.mark.parametrize("settings", [{"mode": "off"}, {"rules": "out-of-bounds=ignore"}], ids=str)
    def test_the_call_can_be_let_through(self, settings):
        run = harness.guarded("cublas_overrun", **settings)
        assert (run.facts, run.findings) == ({"status": 0, "weight": 0}, [])

    def test_abort(self):
        run = harness.guarded("cublas_overrun", rules="out-of-bounds=abort")
        assert (run.status, run.verdicts) == (-6, [("out-of-bounds", "refused")])

    def test_the_copies_that_cublas_makes_are_counted_and_traced(self):
        run = harness.guarded("blas_cases", "set_vector_overruns.twin", verbosity="trace")
        assert re.search(r"trace cuMemcpy2DUnaligned_v2: .*\n.*trace cublasSetVector: .* -> 0", run.stderr), (
            str(run)
        )
        assert run.summary["copies"] == len(re.findall(r"trace cuMemcpy", run.stderr))


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("function", "plugins"),
    [
        *(("default_copy", plugins) for plugins in ("12 13", "0 1", "+13")),
        *(
            (function, plugins)
            for function in ("copy", "tail_copy", "cublasScopy_v2")
            for plugins in ("12 13", "13 12", "+12 13", "13 +12", "+13 +12", "0")
        ),
        *(
            (function, plugins)
            for function in ("copy", "cublasScopy_v2")
            for plugins in ("0 1", "+0 1", "0 +1", "+0 13", "+13 0")
        ),
    ],
)
def test_each_caller_reaches_its_own_library(function, plugins):
    """A simulated library answers 1 to a handle that another made."""
    paths = [re.sub(r"\d+", rf"{harness.PROGRAMS}/cublas_plugin_\g<0>.so", word) for word in plugins.split()]
    bare = harness.bare("cublas_several_libraries", function, *paths)
    statuses = [value for key, value in bare.facts.items() if key.startswith("plugin")]
    assert statuses == [0, 0] * len(paths), str(bare)
    run = harness.guarded("cublas_several_libraries", function, *paths)
    assert run.facts == {
        key: INVALID_VALUE if key.endswith("_of_20") else value for key, value in bare.facts.items()
    }, str(run)


def exports(library):
    listing = subprocess.run(
        ["nm", "-D", "--defined-only", library], capture_output=True, text=True, check=True
    )
    return {line.split()[-1] for line in listing.stdout.splitlines() if line.split()[1] != "A"}


@pytest.mark.simulator
class TestExports:
    def test_only_cublas_has_versions_and_nothing_else_shows(self):
        wrapped = r"cublas\w+@(@cublas_any|libcublas(Lt)?\.so\.1[123])"
        wrapped += r"|(cu[A-Z]|hip|_Z\d+hip|_ZN3c10|_ZN5torch|__s(ig|ysv)|__\w+_chk|[a-z])\w*"
        assert [name for name in exports(harness.PRELOAD) if not re.fullmatch(wrapped, name)] == []

    def test_the_c_library_s_inner_names_stay_exported(self):
        assert {"__sigaction", "__sysv_signal"} <= exports(harness.PRELOAD)

    def test_the_real_library_has_each_name_and_version(self):
        folder = toolkit.real_folder("libcublas.so.13")
        if folder is None:
            pytest.skip("libcublas.so.13 is not installed")
        ours = {name.replace("@", "@@") for name in exports(harness.PRELOAD) if name.endswith(".so.13")}
        real = exports(folder / "libcublas.so.13") | exports(folder / "libcublasLt.so.13")
        assert len(ours) == len(wrapped()) and ours - real == set()
