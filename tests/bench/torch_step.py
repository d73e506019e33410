"""Times a small PyTorch training step with and without memguard's wrappers, turn about in one process.

PyTorch keeps the addresses that it looked up, so for the bare turns each export of a copy, fill, launch or
wait is overwritten with a jump to the driver's function. The allocator's hook stays in both turns, since
blocks that came and went unseen would be blamed; tools/bench has its cost for each block.
"""

import ctypes
import json
import mmap
import os
import re
import struct
import sys
import time

import torch

ROUNDS = int(sys.argv[1])
STEPS = 5


def detours():
    """(address, own code, jump to the driver) for each export."""
    library = os.environ.get("LD_PRELOAD", "")
    if "libmemguard" not in library:
        return []
    libc = ctypes.CDLL("libc.so.6")
    libc.dlsym.restype = ctypes.c_void_p
    libc.dlsym.argtypes = [ctypes.c_void_p, ctypes.c_char_p]
    own, driver = ctypes.CDLL(library)._handle, ctypes.CDLL("libcuda.so.1")._handle
    with open(library, "rb") as file:
        names = set(
            re.findall(
                rb"cu(?:Memcpy|Memset|Launch|GraphLaunch|Event|StreamWait|\w+Synchronize|\w+Query)\w*",
                file.read(),
            )
        )
    found = []
    for name in names:
        export, real = libc.dlsym(own, name), libc.dlsym(driver, name)
        if export and real:
            assert (
                libc.mprotect(ctypes.c_void_p(export & -mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE), 7)
                == 0
            )
            jump = b"\xff\x25\0\0\0\0" + struct.pack("<Q", real)
            found.append((export, ctypes.string_at(export, len(jump)), jump))
    assert len(found) > 80
    return found


layers = [layer for _ in range(6) for layer in (torch.nn.Linear(256, 256), torch.nn.ReLU())]
model = torch.nn.Sequential(*layers).cuda()
optimizer = torch.optim.Adam(model.parameters())
batch = torch.randn(64, 256)


def step():
    optimizer.zero_grad()
    loss = model(batch.cuda()).square().mean()
    loss.backward()
    optimizer.step()
    loss.item()


for _ in range(10):
    step()
patches = detours()
samples = {"bare": [], "guarded": []}
for turn in range(2 * ROUNDS):
    way = "guarded" if turn % 4 in (0, 3) else "bare"
    for address, own_code, jump in patches:
        ctypes.memmove(address, own_code if way == "guarded" else jump, len(jump))
    step()
    start = time.perf_counter_ns()
    for _ in range(STEPS):
        step()
    samples[way].append((time.perf_counter_ns() - start) / STEPS)
print(json.dumps({"name": "torch", **samples}))
