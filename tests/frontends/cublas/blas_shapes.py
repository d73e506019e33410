"""Calls the BLAS routines that are named, or cublasLtMatmul, through ctypes.

Each is called on operands that fit exactly, and then with each operand one element short. A line has the
routine and those statuses. The sizes come from listing the elements that the reference BLAS touches.
"""

import ctypes
import functools
import itertools
import random
import re
import struct
import sys
from dataclasses import dataclass

M, N, K, BATCH = 7, 5, 3, 3
TYPE_CODES = {"H": 2, "T": 14, "S": 0, "D": 1, "C": 4, "Z": 5}
SIZES = {"H": 2, "T": 2, "S": 4, "D": 8, "C": 8, "Z": 16}
REAL_PARTS = {"C": "S", "Z": "D"}
COMPUTE_32F, DEFAULT_ALGORITHM = 68, -1

cuda = ctypes.CDLL("libcuda.so.1")


def must(status):
    assert status == 0, status


def call(function, *arguments):
    return function(*(ctypes.c_int64(value) if isinstance(value, int) else value for value in arguments))


def made_by(function, *arguments):
    made = ctypes.c_void_p()
    must(call(function, ctypes.byref(made), *arguments))
    return made.value


def put(function, descriptor, name, form, value):
    must(call(function, descriptor, name, struct.pack(form, value), struct.calcsize(form)))


@functools.cache
def device(size, owner=None, pattern=b"\x3c"):
    """Each owner has an allocation of its own. The pattern is neither 0 nor 1 in any type."""
    address = made_by(cuda.cuMemAlloc_v2, size)
    must(call(cuda.cuMemcpyHtoD_v2, address, (pattern * size)[:size], size))
    return address


@dataclass
class Operand:
    elements: int
    size: int
    scalar: bool = False
    pointers: bool = False

    def place(self, owner, on_host=False, short=False):
        if self.scalar and on_host:
            return ctypes.create_string_buffer(b"\x3c" * self.elements * self.size)
        pattern = struct.pack("Q", device(1 << 16, owner)) if self.pointers else b"\x3c"
        return device(self.elements * self.size - (self.size // 2 if short else 0), owner, pattern)


class Arguments:
    """The parts of one call's arguments."""

    def __init__(self, name, flags, letter):
        self.name, self.letter = name, letter
        self.ta, self.tb, self.right, self.upper, self.unit = flags
        self.index = 8 if name.endswith("_64") else 4
        self.ex = "Ex" in name
        self.strided = "Strided" in name
        self.pointers = "Batched" in name and not self.strided
        self.batch = [BATCH] if "Batched" in name else []

    def typed(self, letter=None):
        return [TYPE_CODES[letter or self.letter]] if self.ex else []

    def scalar(self, letter=None, count=1):
        return Operand(count, SIZES[letter or self.letter], scalar=True)

    @property
    def real(self):
        return REAL_PARTS.get(self.letter, self.letter)

    def operand(self, offsets, step, letter=None):
        size, needed = SIZES[letter or self.letter], max(offsets) + 1
        if self.pointers:
            return [Operand(BATCH, 8, pointers=True), *self.typed(letter), *step]
        stride = [needed + 3] if self.strided else []
        return [Operand(needed + (BATCH - 1) * sum(stride), size), *self.typed(letter), *step, *stride]

    def vector(self, length, step=-2, letter=None):
        step = abs(step) if self.batch else step
        return self.operand([i * abs(step) for i in range(length)], [step], letter)

    def matrix(self, rows, columns, transposed=0, keep=lambda i, j: True):
        rows, columns = (columns, rows) if transposed else (rows, columns)
        ld = rows + 2
        return self.operand([i + j * ld for i in range(rows) for j in range(columns) if keep(i, j)], [ld])

    def in_triangle(self, unit):
        return lambda i, j: (i <= j if self.upper else i >= j) and not (unit and i == j)

    def triangle(self, order, unit=0):
        return self.matrix(order, order, keep=self.in_triangle(unit))

    def packed(self, unit=0):
        stored = [(i, j) for j in range(N) for i in range(N) if self.in_triangle(0)(i, j)]
        return self.operand([at for at, (i, j) in enumerate(stored) if self.in_triangle(unit)(i, j)], [])

    def band(self, rows, columns, below, above, unit=0):
        ld = below + above + 3
        places = itertools.product(range(rows), range(columns))
        touched = [(i, j) for i, j in places if -above <= i - j <= below and not (unit and i == j)]
        return self.operand([above + i - j + j * ld for i, j in touched], [ld])

    def half_band(self, unit=0):
        return self.band(N, N, 0 if self.upper else 2, 2 if self.upper else 0, unit)


def level_1(a, stem):
    x, y, forward = a.vector(N), a.vector(N, 3), a.vector(N, 2)
    one, execution = [a.scalar(), *a.typed()], a.typed()
    param = [a.scalar(count=5), *a.typed()]
    sine = a.scalar(a.real if stem in ("srot", "drot") else None)
    return {
        "copy|swap": [N, *x, *y],
        "axpy": [N, *one, *x, *y, *execution],
        "scal": [N, *one, *forward, *execution],
        "[sd]scal": [N, a.scalar(a.real), *forward],
        "dot[uc]?": [N, *x, *y, *one, *execution],
        "nrm2|asum": [N, *forward, a.scalar(a.real), *a.typed(), *execution],
        "i?am(ax|in)": [N, *forward, Operand(1, a.index, scalar=True)],
        "[sd]?rot": [N, *x, *y, a.scalar(a.real), sine, *a.typed(), *execution],
        "rotm": [N, *x, *y, *param, *execution],
        "rotg": [a.scalar(), *one, a.scalar(a.real), *one, *execution],
        "rotmg": [*one, *one, *one, *one, *param, *execution],
    }


def level_2(a, stem):
    mixed = re.match("cublas[HT]S([HTS])", a.name)
    alpha = a.scalar("S" if mixed else a.real if stem in ("her", "hpr") else None)
    x, y = a.vector(N), a.vector(N, 3)
    product = [*a.vector(M if a.ta else N), alpha, *a.vector(N if a.ta else M, 3, mixed and mixed[1])]
    wide = a.right  # a band matrix with more columns than its band reaches
    rows, columns = (3, 9) if wide else (M, N)
    band_product = [*a.vector(rows if a.ta else columns), alpha, *a.vector(columns if a.ta else rows, 3)]
    triangular = [a.upper, a.ta, a.unit, N]
    return {
        "gemv": [a.ta, M, N, alpha, *a.matrix(M, N), *product, *a.batch],
        "gbmv": [a.ta, rows, columns, 1, 2, alpha, *a.band(rows, columns, 1, 2), *band_product],
        "(sy|he)mv": [a.upper, N, alpha, *a.triangle(N), *x, alpha, *y],
        "[sh]bmv": [a.upper, N, 2, alpha, *a.half_band(), *x, alpha, *y],
        "[sh]pmv": [a.upper, N, alpha, *a.packed(), *x, alpha, *y],
        "tr[ms]v": [*triangular, *a.triangle(N, a.unit), *x],
        "tb[ms]v": [*triangular, 2, *a.half_band(a.unit), *x],
        "tp[ms]v": [*triangular, *a.packed(a.unit), *x],
        "ger[uc]?": [M, N, alpha, *a.vector(M), *y, *a.matrix(M, N)],
        "syr|her": [a.upper, N, alpha, *x, *a.triangle(N)],
        "syr2|her2": [a.upper, N, alpha, *x, *y, *a.triangle(N)],
        "[sh]pr": [a.upper, N, alpha, *x, *a.packed()],
        "[sh]pr2": [a.upper, N, alpha, *x, *y, *a.packed()],
    }


def level_3(a, stem):
    one = a.scalar("S" if a.name.startswith("cublasGemm") else None)
    real = a.scalar(a.real) if stem.startswith("her") else one
    rank = a.ta and (2 if stem.startswith("her") else 1)
    tall, full, order = a.matrix(N, K, rank), a.matrix(M, N), N if a.right else M
    compute = [COMPUTE_32F, DEFAULT_ALGORITHM] if a.name.startswith("cublasGemm") else []
    factors = [*a.matrix(M, K, a.ta), *a.matrix(K, N, a.tb)]
    solve = [a.right, a.upper, a.ta, a.unit, M, N, one, *a.triangle(order, a.unit), *full]
    return {
        "gemm(3m)?": [a.ta, a.tb, M, N, K, one, *factors, one, *full, *a.batch, *compute],
        "(sy|he)rk(3m)?": [a.upper, rank, N, K, real, *tall, real, *a.triangle(N)],
        "(sy|he)r(2k|kx)": [a.upper, rank, N, K, one, *tall, *tall, real, *a.triangle(N)],
        "(sy|he)mm": [a.right, a.upper, M, N, one, *a.triangle(order), *full, one, *full],
        "trsm": [*solve, *a.batch],
        "trmm": [*solve, *full],
        "geam": [a.ta, a.tb, M, N, one, *a.matrix(M, N, a.ta), one, *a.matrix(M, N, a.tb), *full],
        "dgmm": [a.right, M, N, *full, *a.vector(order), *full],
        "tpttr": [a.upper, N, *a.packed(), *a.triangle(N)],
        "trttp": [a.upper, N, *a.triangle(N), *a.packed()],
    }


def arguments_of(name, flags):
    stem = re.sub("^cublas|(Strided)?Batched|Ex|_v2|_64", "", name)
    if "Ex" in name and not re.match("[SC](gemm|syrk|herk)", stem):
        letter = "H" if stem == "Gemm" else "D"
    else:
        prefix = re.match("[HT]S[HTS]|I[sdcz]|Sc(?=nrm2|asum)|Dz|[HSDCZ]", stem)[0]
        letter, stem = (prefix[1].upper() if len(prefix) == 2 else prefix[0]), stem[len(prefix) :]
    for level in (level_1, level_2, level_3):
        for pattern, arguments in level(Arguments(name, flags, letter), stem.lower()).items():
            if re.fullmatch(pattern, stem.lower()):
                return arguments
    raise LookupError(name)


def statuses(function, arguments, on_host):
    """Of the call that fits, and of those with one operand short."""
    operands = [i for i, value in enumerate(arguments) if isinstance(value, Operand)]
    found = []
    for short in [None, *(i for i in operands if not (on_host and arguments[i].scalar))]:
        placed = [v.place(i, on_host, i == short) if i in operands else v for i, v in enumerate(arguments)]
        found.append(call(function, *placed))
        must(cuda.cuCtxSynchronize())
    return ",".join(map(str, found))


def try_routines(names):
    blas = ctypes.CDLL("libcublas.so.13")
    handle = made_by(blas.cublasCreate_v2)
    every_way = list(itertools.product((0, 1), repeat=5))
    dice = random.Random(1)
    for name in names:
        on_host = not name.endswith("_64") and not re.search("rotm?g", name, re.IGNORECASE)
        must(call(blas.cublasSetPointerMode_v2, handle, int(not on_host)))
        ways = every_way if re.fullmatch("cublasD[a-z0-9]+(_v2)?", name) else [dice.choice(every_way)]
        for arguments in {
            repr(listed): listed for listed in (arguments_of(name, way) for way in ways)
        }.values():
            print(name, statuses(blas[name], [handle, *arguments], on_host))


def try_matmul():
    lt = ctypes.CDLL("libcublasLt.so.13")
    handle = made_by(lt.cublasLtCreate)
    m, n, k, half, single = 32, 16, 8, TYPE_CODES["H"], TYPE_CODES["S"]

    def matrix(rows, columns, by_rows=False, batch=1):
        run, runs = (columns, rows) if by_rows else (rows, columns)
        layout, stride = (
            made_by(lt.cublasLtMatrixLayoutCreate, half, rows, columns, run + 8),
            (run + 8) * runs + 8,
        )
        for name, form, value in [(1, "i", by_rows), (5, "i", batch), (6, "q", stride)]:
            put(lt.cublasLtMatrixLayoutSetAttribute, layout, name, form, value)
        return [Operand((batch - 1) * stride + (runs - 1) * (run + 8) + run, 2), layout]

    def attempt(label, mode=0, beta=None, c=None, bias=None, transposed=False, **shape):
        description = made_by(lt.cublasLtMatmulDescCreate, COMPUTE_32F, single)
        for name, value in [(2, mode), (3, transposed), (7, 4 if bias else 1)]:
            put(lt.cublasLtMatmulDescSetAttribute, description, name, "i", value)
        put(lt.cublasLtMatmulDescSetAttribute, description, 8, "Q", bias or 0)
        scalar, d = Operand(m if mode > 1 else 1, 4, scalar=True), matrix(m, n, **shape)
        factors = [*matrix(*((k, m) if transposed else (m, k)), **shape), *matrix(k, n, **shape)]
        added = d if c is None else [c, d[1]]
        arguments = [handle, description, scalar, *factors, beta or scalar, *added, *d, 0, 0, 0, 0]
        print(label, statuses(lt.cublasLtMatmul, arguments, on_host=mode == 0))

    attempt("plain")
    attempt("transposed", transposed=True)
    attempt("by_rows", by_rows=True)
    attempt("batch", batch=BATCH)
    attempt("device_scalars", mode=1)
    attempt("alpha_vector", mode=4, beta=ctypes.pointer(ctypes.c_float(2)))
    attempt("no_c", beta=ctypes.pointer(ctypes.c_float(0)), c=0)
    attempt("bias", bias=device(2 * m))
    attempt("short_bias", bias=device(2 * m - 2))


def try_biases():
    """A line for each set of types, with the statuses of a bias that fits and of one that is short."""
    lt = ctypes.CDLL("libcublasLt.so.13")
    handle, m, n, k = made_by(lt.cublasLtCreate), 256, 64, 64
    half, bfloat, single, fp8, int8, compute_32i = 2, 14, 0, 28, 3, 72
    one, zero = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))

    def attempt(label, inputs, result, bias_size, compute=COMPUTE_32F, bias_type=-1, fill=2):
        description = made_by(lt.cublasLtMatmulDescCreate, compute, single)
        a, b, d = (
            [device(4 * m * k, owner), made_by(lt.cublasLtMatrixLayoutCreate, code, rows, columns, rows)]
            for owner, code, rows, columns in [("a", inputs, k, m), ("b", inputs, k, n), ("d", result, m, n)]
        )
        found = []
        for bias in device(m * bias_size), device(m * bias_size - 1):
            for name, form, value in (
                (3, "i", 1),
                (6, "i", fill),
                (7, "i", 4),
                (8, "Q", bias),
                (26, "i", bias_type),
            ):
                put(lt.cublasLtMatmulDescSetAttribute, description, name, form, value)
            found.append(call(lt.cublasLtMatmul, handle, description, one, *a, *b, zero, *d, *d, 0, 0, 0, 0))
            must(cuda.cuCtxSynchronize())
        print(label, ",".join(map(str, found)))

    attempt("single", single, single, 4)
    attempt("half_to_single", half, single, 4)
    attempt("fp8_to_single", fp8, single, 2)
    attempt("fp8_to_bfloat", fp8, bfloat, 2)
    attempt("fp8_to_fp8", fp8, fp8, 2)
    attempt("int8", int8, int8, 4, compute=compute_32i)
    attempt("stated", fp8, single, 4, bias_type=single)
    attempt("one_triangle", single, single, 4, fill=0)


def try_familiar():
    """Calls that have become familiar, each followed by one with a single change that makes it faulty."""
    blas, lt = ctypes.CDLL("libcublas.so.13"), ctypes.CDLL("libcublasLt.so.13")
    handle, lt_handle, n, size = made_by(blas.cublasCreate_v2), made_by(lt.cublasLtCreate), 16, 4 * 16 * 16
    a, b, d, short = device(size, "a"), device(size, "b"), device(size, "d"), device(size - 4)
    one, zero = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))
    description = made_by(lt.cublasLtMatmulDescCreate, COMPUTE_32F, TYPE_CODES["S"])
    layouts = [made_by(lt.cublasLtMatrixLayoutCreate, TYPE_CODES["S"], n, n, n) for _ in range(3)]

    def gemm(alpha=one, a=a, c=d, columns=n):
        return call(blas.cublasSgemm_v2, handle, 0, 0, n, columns, n, alpha, a, n, b, n, zero, c, n)

    def matmul(beta=zero, c=d, d=d, columns=n, bias=4 * n):
        put(lt.cublasLtMatmulDescSetAttribute, description, 7, "i", 4)
        put(lt.cublasLtMatmulDescSetAttribute, description, 8, "Q", device(bias))
        for layout in layouts[1:]:
            put(lt.cublasLtMatrixLayoutSetAttribute, layout, 3, "Q", columns)
        operands = [a, layouts[0], b, layouts[1], beta, c, layouts[2], d, layouts[2]]
        return call(lt.cublasLtMatmul, lt_handle, description, one, *operands, 0, 0, 0, 0)

    for label, function, usual, change in [
        ("output", gemm, {}, {"c": short}),
        ("size", gemm, {}, {"columns": n + 1}),
        ("alpha", gemm, {"alpha": zero, "a": short}, {"alpha": one}),
        ("lt_output", matmul, {}, {"d": short}),
        ("lt_layout", matmul, {}, {"columns": n + 1}),
        ("lt_bias", matmul, {}, {"bias": 4 * n - 4}),
        ("lt_beta", matmul, {"c": short}, {"beta": one}),
    ]:
        found = [function(**arguments) for arguments in [usual] * 3 + [usual | change, usual]]
        print(label, ",".join(map(str, found)))
    must(cuda.cuCtxSynchronize())


if __name__ == "__main__":
    must(cuda.cuInit(0))
    must(call(cuda.cuCtxSetCurrent, made_by(cuda.cuDevicePrimaryCtxRetain, 0)))
    if sys.argv[1:] == ["cublasLtMatmul"]:
        try_matmul()
    elif sys.argv[1:] == ["familiar"]:
        try_familiar()
    elif sys.argv[1:] == ["biases"]:
        try_biases()
    else:
        try_routines(sys.argv[1:])
