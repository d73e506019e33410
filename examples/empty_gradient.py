"""Only the rows of the experts that were used are written, and then all are read."""

import torch

gradient = torch.empty(8, 64, device="cuda")
gradient[:6] = 1
norm = gradient.norm()
print("norm", float(norm))
