"""The kernels by which the cost of checking every access is measured."""

import triton
import triton.language as tl


@triton.jit
def add(left, right, out, count, block: tl.constexpr):
    index = tl.program_id(0) * block + tl.arange(0, block)
    present = index < count
    tl.store(out + index, tl.load(left + index, present) + tl.load(right + index, present), present)


@triton.jit
def matmul(left, right, out, size, block: tl.constexpr, depth: tl.constexpr):
    rows = tl.program_id(0) * block + tl.arange(0, block)[:, None]
    columns = tl.program_id(1) * block + tl.arange(0, block)[None, :]
    total = tl.zeros((block, block), tl.float32)
    for start in range(0, size, depth):
        inner = start + tl.arange(0, depth)
        total += tl.dot(
            tl.load(left + rows * size + inner[None, :]), tl.load(right + inner[:, None] * size + columns)
        )
    tl.store(out + rows * size + columns, total.to(tl.float16))
