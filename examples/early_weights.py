"""A race: the weights are used while a side stream has yet to upload them."""

import torch

host = torch.ones(1 << 18).pin_memory()
side = torch.cuda.Stream()
# A first launch waits for the GPU, which would hide the race.
torch.ones(1 << 18, device="cuda").sum()
with torch.cuda.stream(side):
    torch.cuda._sleep(400_000_000)  # stands for other work
    weights = host.cuda(non_blocking=True)
total = weights.sum()
print("total", int(total))
