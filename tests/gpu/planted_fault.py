"""`planted_fault.py SEED...` trains a transformer, with one fault at a place that the seed chooses."""

import ctypes
import functools
import random
import sys
import types

import torch
from case_frame import fork_each, full, lag, run
from torch import nn

WORDS, WIDTH, LAYERS = 256, 64, 6


class Model(nn.Module):
    """It looks up and gathers too, with the kernels that the faults use."""

    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        layers = (nn.TransformerEncoderLayer(WIDTH, 4, 128, batch_first=True) for _ in range(LAYERS))
        self.layers = nn.Sequential(*layers)

    def forward(self, tokens):
        scores = self.head(self.layers(self.tokens(tokens))).log_softmax(2)
        return -scores.gather(2, tokens.unsqueeze(2)).mean()


class Faults:
    """Each of them is one launch, which is harmless until arm()."""

    def __init__(self):
        self.table, self.index = full(1.0, WORDS, WIDTH), full(0, 32, 1)
        self.driver, self.memory = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert self.driver.cuMemAlloc_v2(ctypes.byref(self.memory), ctypes.c_size_t(64 << 20)) == 0
        interface = {"shape": (1024,), "typestr": "<f4", "data": (self.memory.value, False), "version": 2}
        self.borrowed = torch.as_tensor(
            types.SimpleNamespace(__cuda_array_interface__=interface), device="cuda"
        )

    def arm(self):
        self.index.fill_(WORDS)
        torch.cuda.synchronize()
        assert self.driver.cuMemFree_v2(self.memory) == 0

    def look_up(self):
        nn.functional.embedding(self.index, self.table)  # planted

    def gather(self):
        self.table.gather(1, self.index)  # planted

    def select(self):
        return self.table[self.index]  # planted

    def write_freed_memory(self):
        self.borrowed.fill_(1)  # planted


def train_with_a_fault(seed, _faulty):
    dice, model, faults = random.Random(seed), Model().cuda(), Faults()
    fault = dice.choice([faults.look_up, faults.gather, faults.select, faults.write_freed_memory])
    tokens, weights = torch.randint(WORDS, (4, 8)).cuda(), list(model.parameters())
    # Not subclasses: attention has a Linear of its own kind, which it never calls.
    places = [module for module in model.modules() if type(module) in (nn.Linear, nn.LayerNorm, nn.Dropout)]

    def after_the_layer(*_):
        fault()

    dice.choice(places).register_forward_hook(after_the_layer)

    def step():
        loss = model(tokens)
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            torch._foreach_add_(weights, gradients, alpha=-0.01)
        return loss.item()

    # After these no kernel is loaded and no memory is allocated, so nothing takes the freed addresses.
    assert step() > 0 and step() > 0
    faults.arm()
    lag(dice.choice([0, 2_000_000, 60_000_000]))
    try:
        return step() > 0
    finally:
        torch.cuda.synchronize()


if __name__ == "__main__":
    fork_each(lambda seed: run(seed, functools.partial(train_with_a_fault, seed)), sys.argv[1:], at_once=8)
