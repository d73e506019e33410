"""Correct PyTorch programs with several streams. `python stream_workloads.py NAME...` prints NAME=digest."""

import hashlib
import os
import sys
import tempfile

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.environ["NCCL_SOCKET_IFNAME"] = "lo"

import torch  # noqa: E402 (cuBLAS must see the variable)
from torch import nn  # noqa: E402

WIDTH = 512


def lag():
    """Keeps the GPU behind the CPU, since only then could a race be found."""
    torch.cuda._sleep(15_000_000)


def network():
    return nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh()) for _ in range(3))).cuda()


def uploads(count=5):
    for _ in range(count):
        yield torch.randn(64, WIDTH).pin_memory().cuda(non_blocking=True)


def fit(model, data, forward=None):
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=1e-3), []
    for batch in data:
        lag()
        loss = (forward or model)(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def one_rank():
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(
            "nccl", store=torch.distributed.HashStore(), rank=0, world_size=1
        )


def prefetching():
    def ahead(loader, copier):
        for host in loader:
            with torch.cuda.stream(copier):
                batch = host.cuda(non_blocking=True)
            torch.cuda.current_stream().wait_stream(copier)
            batch.record_stream(torch.cuda.current_stream())
            yield batch

    loader = torch.utils.data.DataLoader(torch.randn(512, WIDTH), 64, num_workers=2, pin_memory=True)
    return fit(network(), ahead(loader, torch.cuda.Stream()))


def data_parallel():
    one_rank()
    return fit(nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=1), uploads())


def sharded():
    from torch.distributed import fsdp

    one_rank()
    losses = fit(fsdp.FullyShardedDataParallel(network()), uploads())
    for policy in (fsdp.OffloadPolicy(), fsdp.CPUOffloadPolicy()):
        model = network()
        for module in (*model, model):
            fsdp.fully_shard(module, offload_policy=policy)
        losses += fit(model, uploads())
    return losses


def activations_on_the_host():
    model = network()

    def forward(batch):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            return model(batch)

    return fit(model, uploads(), forward)


def mixed_precision():
    model = network()
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler()
    for batch in uploads():
        lag()
        with torch.autocast("cuda", torch.float16):
            loss = model(batch).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
    return loss.item()


def checkpointing():
    from torch.utils.checkpoint import checkpoint_sequential

    model = network()
    return fit(model, uploads(), lambda batch: checkpoint_sequential(model, 3, batch, use_reentrant=False))


def graphed():
    return fit(torch.cuda.make_graphed_callables(network(), (torch.randn(64, WIDTH).cuda(),)), uploads())


def compiled_with_graphs():
    model = torch.compile(network(), mode="reduce-overhead")
    with torch.no_grad():
        return [model(batch).sum().item() for batch in uploads()]


def branches():
    parts, streams = nn.ModuleList([network(), network()]), [torch.cuda.Stream(), torch.cuda.Stream()]

    def forward(batch):
        main, results = torch.cuda.current_stream(), []
        for part, stream in zip(parts, streams, strict=True):
            stream.wait_stream(main)
            batch.record_stream(stream)
            with torch.cuda.stream(stream):
                lag()
                results.append(part(batch))
            results[-1].record_stream(main)
        for stream in streams:
            main.wait_stream(stream)
        return results[0] + results[1]

    return fit(parts, uploads(), forward)


def shared_weights():
    """Streams that only read the same tensors, and then write different parts of one."""
    model, batch, out = network(), torch.randn(64, WIDTH).cuda(), torch.empty(3, 64, WIDTH, device="cuda")
    torch.cuda.synchronize()
    for row, stream in list(enumerate(torch.cuda.Stream() for _ in range(3))) * 3:
        with torch.cuda.stream(stream), torch.no_grad():
            lag()
            torch.mul(model(batch), row, out=out[row])
    torch.cuda.synchronize()
    return out.sum().item()


def triton_kernel():
    import triton
    import triton.language as tl

    @triton.jit
    def twice(source, target, count, block: tl.constexpr):
        index = tl.program_id(0) * block + tl.arange(0, block)
        tl.store(target + index, 2 * tl.load(source + index, mask=index < count), mask=index < count)

    globals()["tl"] = tl
    values = torch.randn(1000).cuda()
    doubled, side = torch.empty_like(values), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        lag()
        twice[(4,)](values, doubled, 1000, 256)
    torch.cuda.current_stream().wait_stream(side)
    return doubled.tolist()


def language_model():
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 3, "num_attention_heads": 4}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, **sizes)).eval()


def generate(model):
    prompt = torch.tensor([list(b"memguard")]).cuda()
    return model.generate(prompt, max_new_tokens=12, do_sample=False, pad_token_id=0).tolist()


def transformers_generation():
    return generate(language_model().cuda())


def accelerate_offloading():
    import accelerate

    return generate(accelerate.cpu_offload(language_model(), torch.device("cuda")))


def lightning_trainer():
    import lightning
    from lightning.fabric.plugins.environments import LightningEnvironment

    class Fitted(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = network()

        def training_step(self, batch):
            lag()
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    module = Fitted()
    plugins = [LightningEnvironment()]  # or it would start MPI
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    with tempfile.TemporaryDirectory() as folder:
        trainer = lightning.Trainer(
            accelerator="gpu", devices=1, max_epochs=2, default_root_dir=folder, plugins=plugins, **quiet
        )
        trainer.fit(module, torch.utils.data.DataLoader(torch.randn(256, WIDTH), 64, pin_memory=True))
    return module.model[0][0].bias.tolist()


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        print(f"{name}=sha{hashlib.sha256(repr(globals()[name]()).encode()).hexdigest()}", flush=True)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
