"""pool_workloads.py NAME [twin]: faults inside PyTorch's and CuPy's pools.

A `# name` marks a line for the tests.
"""

import ctypes
import sys
import threading

faulty = len(sys.argv) < 3


def upload(address, size):
    return ctypes.CDLL("libcuda.so.1").cuMemcpyHtoD_v2(
        ctypes.c_void_p(address), bytes(size), ctypes.c_size_t(size)
    )


def wrong_element_size():
    import torch

    first = torch.ones(1, device="cuda")
    target = torch.zeros(1000, device="cuda")  # target
    neighbour = torch.ones(1000, device="cuda")  # neighbour
    upload(target.data_ptr(), 8000 if faulty else 4000)
    print(f"intact={bool((neighbour == first).all())}")


def freed_while_profiled():
    import torch

    torch.cuda.memory._record_memory_history()
    with torch.profiler.profile(profile_memory=True) as profile:
        tensor = torch.nn.functional.pad(torch.ones(1000, device="cuda"), (0, 24))  # padded
        address = tensor.data_ptr()
        if faulty:
            del tensor  # deleted
        upload(address, 4096)
    history = torch.cuda.memory._snapshot()["device_traces"][0]
    print(f"profiled={any(event.device_memory_usage > 0 for event in profile.events())}")
    print(f"recorded={any(entry['action'] == 'alloc' and entry['addr'] == address for entry in history)}")


def freed_by_backward():
    import torch

    x = torch.ones(1 << 20, device="cuda", requires_grad=True)
    saved = x * 2
    address, loss = saved.data_ptr(), (saved * saved).sum()
    del saved
    if faulty:
        loss.backward()
        x.grad = None
    upload(address, 64)


def graph_replays():
    """Correct: the outputs of these graphs lie in blocks that the allocator takes for freed."""
    import torch

    x, graph = torch.ones(1 << 16, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = (x * 2).clone().add(1).clone()
    for _ in range(3):
        graph.replay()
    model = torch.compile(lambda x: (x * 2 + 1, x[:100].clone()), backend="cudagraphs")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        results = [part.cpu() for part in model(x)]
    print(f"right={bool((out.cpu() == results[0]).all())}")


def view_outlives_owner():
    import cupy
    import numpy

    def work():
        owner = cupy.empty(1000, "f4")  # owner
        memory = cupy.cuda.UnownedMemory(owner.data.ptr, 4000, None if faulty else owner)
        view = cupy.ndarray(1000, "f4", cupy.cuda.MemoryPointer(memory, 0))
        del owner  # dropped
        view.set(numpy.ones(1000, "f4"))

    def in_stream():
        with cupy.cuda.Stream() as stream:
            print(f"stream={stream.ptr}")
            work()

    thread = threading.Thread(target=in_stream)
    thread.start()
    thread.join()


globals()[sys.argv[1]]()
