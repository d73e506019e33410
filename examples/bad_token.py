"""A device-side assert: one token lies outside the vocabulary, and the error surfaces many launches later."""

import torch

embed, layer = torch.nn.Embedding(1000, 64).cuda(), torch.nn.Linear(64, 64).cuda()
for last in (999, 1000):
    tokens = torch.tensor([5, 17, last], device="cuda")
    torch.cuda._sleep(400_000_000)  # stands for other work
    state = embed(tokens)
    for _ in range(50):
        state = layer(state).relu()
    loss = state.sum().item()
