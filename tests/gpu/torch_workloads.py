"""PyTorch workloads. `python torch_workloads.py NAME...` prints NAME=digest for each, from fixed seeds."""

import hashlib
import os
import sys

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

import torch  # noqa: E402 (cuBLAS must see the variable)
from torch import nn  # noqa: E402


def small_model():
    return nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 8)).cuda()


def batches(count):
    # The sizes grow, so that the allocator has to.
    return [(torch.randn(512 * (i + 1), 64), torch.randn(512 * (i + 1), 8)) for i in range(count)]


def descend(model, x, y):
    """One step of gradient descent. torch.optim would spend seconds on importing the compiler."""
    loss = nn.functional.mse_loss(model(x), y)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    with torch.no_grad():
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter -= 0.05 * gradient
    return loss.detach()


def train(data):
    model = small_model()
    return [descend(model, x.cuda(non_blocking=True), y.cuda(non_blocking=True)).item() for x, y in data]


def training():
    losses = train(batches(12))
    torch.cuda.empty_cache()  # frees or unmaps, and what follows takes the same addresses again
    return losses + train(batches(12))


def large_tensors():
    """Copies that span many mappings when segments are expandable, with holes beside them."""
    tensors = [torch.full((12 << 20,), float(i), device="cuda") for i in range(4)]
    del tensors[1]
    torch.cuda.empty_cache()
    tensors[0].copy_(tensors[2])
    return [tensor.cpu()[::4099].sum().item() for tensor in tensors]


def pinned_loader():
    torch.zeros(1, device="cuda")  # the workers are forked from a process that uses the GPU
    data = torch.utils.data.TensorDataset(torch.randn(2048, 64), torch.randn(2048, 8))
    options = {"num_workers": 2, "pin_memory": True, "multiprocessing_context": "fork"}
    return train(torch.utils.data.DataLoader(data, batch_size=128, **options))


def cuda_graph():
    model = small_model()
    source = torch.randn(128, 64).pin_memory()
    target = torch.randn(128, 8).cuda()
    x = source.cuda()
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            descend(model, x, target)
    torch.cuda.current_stream().wait_stream(side)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.copy_(source, non_blocking=True)
        loss = descend(model, x.clone(), target).clone()
    losses = []
    for _ in range(5):
        source.copy_(torch.randn(128, 64))
        graph.replay()
        losses.append(loss.item())
        torch.empty(8 << 20, device="cuda")
        torch.cuda.empty_cache()
    return losses


def profiled():
    activities = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        losses = train(batches(3))
    return losses, any("Memcpy HtoD" in event.name for event in profile.events())


def compiled():
    function = torch.compile(lambda x: torch.sin(x) * 2 + x)
    return [function(torch.randn(4096).cuda()).cpu().tolist() for _ in range(3)]


def generation():
    """Greedy decoding by a small transformer with random weights."""
    width, vocabulary = 64, 128
    embed, positions = nn.Embedding(vocabulary, width).cuda(), nn.Embedding(64, width).cuda()
    layers = [nn.TransformerEncoderLayer(width, 4, 128, batch_first=True).cuda().eval() for _ in range(2)]
    head = nn.Linear(width, vocabulary).cuda()
    tokens = list(b"memguard")
    with torch.no_grad():
        for _ in range(24):
            state = embed(torch.tensor([tokens]).cuda()) + positions.weight[: len(tokens)]
            mask = nn.Transformer.generate_square_subsequent_mask(len(tokens)).cuda()
            for layer in layers:
                state = layer(state, src_mask=mask)
            tokens.append(head(state[0, -1]).argmax().item())
    return bytes(tokens)


def libraries():
    """cuDNN, cuFFT, cuSOLVER, cuSPARSE and CUB, which copy and fill on their own."""
    torch.backends.cudnn.deterministic = True
    square = torch.randint(0, 9, (64, 64)).float().cuda() + 600 * torch.eye(64).cuda()
    results = [
        nn.Conv2d(1, 4, 3).cuda()(square[None, None]),
        nn.LSTM(64, 16).cuda()(square)[0],
        torch.fft.rfft2(square).abs(),
        torch.linalg.inv(square),
        torch.linalg.eigvalsh(square + square.T),
        torch.linalg.svdvals(square),
        torch.linalg.qr(square).R,
        square.to_sparse_csr() @ square,
        square.flatten().sort().values.unique(),
    ]
    return [result.tolist() for result in results]


def collectives():
    """NCCL maps its own memory."""
    distributed = torch.distributed
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    values, gathered = torch.randn(4096).cuda(), torch.empty(4096, device="cuda")
    distributed.all_reduce(values)
    distributed.all_gather_into_tensor(gathered, values)
    result = gathered.tolist()
    distributed.destroy_process_group()
    return result


def double_through_the_host(queue):
    tensor = queue.get()
    tensor.copy_(tensor.cpu() * 2)
    torch.cuda.synchronize()


def shared_tensor():
    spawn = torch.multiprocessing.get_context("spawn")
    tensor, queue = torch.randn(4096).cuda(), spawn.SimpleQueue()
    child = spawn.Process(target=double_through_the_host, args=[queue])
    child.start()
    queue.put(tensor)
    child.join()
    assert child.exitcode == 0
    return tensor.tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        print(f"{name}=sha{hashlib.sha256(repr(globals()[name]()).encode()).hexdigest()}", flush=True)
    print(f"allocator={torch.cuda.get_allocator_backend()}")
    if torch.cuda.get_allocator_backend() == "native":
        kept = torch.zeros(1, device="cuda")
        print(f"expandable={any(segment['is_expandable'] for segment in torch.cuda.memory_snapshot())}")
