"""A Triton kernel whose load lacks its mask, and so reads past the end of a tensor."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(source: tl.tensor, target: tl.tensor, count: int, block: tl.constexpr) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    values = tl.load(source + index)
    tl.store(target + index, 2 * values, mask=index < count)


x = torch.ones(1000, device="cuda")
y = torch.empty_like(x)
double[(4,)](x, y, 1000, block=256)
print("total", int(y.sum()))
