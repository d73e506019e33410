"""Keeps each step's loss, and with it the step's activations, until the GPU is full."""

import torch

model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.ReLU(), torch.nn.Linear(4096, 4096)).cuda()
batch = torch.ones(32768, 4096, device="cuda")
losses = []
while True:
    losses.append(model(batch).square().mean())
