"""pool_cases.py CASE faulty|twin [ARGUMENT...]: programs with pools.

A `# name` marks a line for the tests.
"""

import _thread
import contextlib
import ctypes
import os
import queue
import subprocess
import sys
import threading
from ctypes import byref, c_size_t, c_void_p
from functools import partial

cuda = ctypes.CDLL("libcuda.so.1")
process = ctypes.CDLL(None)
faulty = sys.argv[2] == "faulty"
UNWRITTEN = (0x7FFD7FFB).to_bytes(4, "little")
MODULES = []


def ok(status):
    assert status == 0, status


def new(function, *arguments):
    handle = c_void_p()
    ok(function(byref(handle), *arguments))
    return handle.value


def allocate(size):
    address = new(cuda.cuMemAlloc_v2, c_size_t(size))
    ok(fill(address, size, 1))
    return address


def made(address, size, stream=0):
    if hasattr(process, "memguard_block_made"):
        process.memguard_block_made(c_void_p(address), c_size_t(size), c_void_p(stream))  # made
    return address


def ended(address):
    if hasattr(process, "memguard_block_ended"):
        process.memguard_block_ended(c_void_p(address))  # ended


def upload(address, size):
    return cuda.cuMemcpyHtoD_v2(c_void_p(address), b"\7" * size, c_size_t(size))


def download(address, size):
    data = ctypes.create_string_buffer(size)
    return cuda.cuMemcpyDtoH_v2(data, c_void_p(address), c_size_t(size)), data.raw


def fill(address, size, value=7):
    return cuda.cuMemsetD8_v2(c_void_p(address), value, c_size_t(size))


def say(**facts):
    print(*(f"{key}={value}" for key, value in facts.items()), sep="\n", flush=True)


@contextlib.contextmanager
def capture():
    stream = c_void_p(new(cuda.cuStreamCreate, 1))
    ok(cuda.cuStreamBeginCapture_v2(stream, 2))
    yield stream
    ok(cuda.cuStreamEndCapture(stream, byref(c_void_p())))


def two_blocks():
    arena = allocate(16384)
    return made(arena, 4000, 0x5000), made(arena + 4096, 4000)


def scale(address, count):
    blas = ctypes.CDLL("libcublas.so.13")
    return blas.cublasSscal_v2(
        c_void_p(new(blas.cublasCreate_v2)), count, byref(ctypes.c_float(0)), c_void_p(address), 1
    )


CALLS = {
    "upload": upload,
    "fill": fill,
    "download": lambda address, size: download(address, size)[0],
    "rows": lambda address, size: cuda.cuMemsetD2D8_v2(
        c_void_p(address), c_size_t(size - 8), 7, c_size_t(8), c_size_t(2)
    ),
    "blas": lambda address, size: scale(address, size // 4),
}


def overrun(call):
    first, second = two_blocks()
    say(status=CALLS[call](first, 4104 if faulty else 4000), neighbour=download(second, 4000)[1].count(1))


def freed(call):
    first, second = two_blocks()
    ended(first if faulty else second)
    say(status=CALLS[call](first + 8, 64))


def freed_whole():
    block = made(allocate(4096), 4096)
    if faulty:
        ended(block)
    ok(upload(block, 4096))


def past_the_pool():
    assert fill(two_blocks()[0], 16385) != 0


def one_byte():
    first, _ = two_blocks()
    ok(upload(first + 3999, 2 if faulty else 1))


def across_mappings():
    granule = 2 << 20
    base = new(cuda.cuMemAddressReserve, c_size_t(4 * granule), c_size_t(0), c_void_p(), c_size_t(0))
    on_device = (ctypes.c_int * 8)(1, 0, 1, 0)
    for at in range(base, base + 3 * granule, granule):
        handle = new(cuda.cuMemCreate, c_size_t(granule), on_device, c_size_t(0))
        ok(cuda.cuMemMap(c_void_p(at), c_size_t(granule), c_size_t(0), c_void_p(handle), c_size_t(0)))
    ok(cuda.cuMemSetAccess(c_void_p(base), c_size_t(3 * granule), (ctypes.c_int * 3)(1, 0, 3), c_size_t(1)))
    made(base, granule + 512)
    ok(fill(base, 3 * granule))
    ok(fill(base, 2 * granule if faulty else granule + 512))


def captured():
    first, second = two_blocks()
    ended(second)
    with capture() as stream:
        for address, size in (first, 4001 if faulty else 4000), (second, 4000):
            ok(cuda.cuMemsetD8Async(c_void_p(address), 7, c_size_t(size), stream))


def doubts():
    """Nothing here is a sure fault."""
    first, second = two_blocks()
    ok(fill(first, 16384))  # the whole pool
    ok(fill(second + 4000, 8000))  # never in a block
    for address, size in (0, 8), (8, 2**64 - 1), (id(cuda), 8), (second + 12000, 4096), (second, 0):
        made(address, size, 0xBAD)
        ended(address)
    for address in first + 8, second + 8000, 2**64 - 1:
        ended(address)
    ok(fill(second, 4000))
    made(first, 64)  # an arena within a block
    made(first + 64, 64)
    ended(first)
    ok(fill(first, 4000))
    ended(second)
    ended(second)
    ok(cuda.cuMemFree_v2(c_void_p(first)))
    ok(fill(allocate(16384) + 4096, 8000))


def inspected(command):
    _, second = two_blocks()
    ended(second)
    for more in [], ["--address", hex(second + 8)]:
        subprocess.run([command, "inspect", str(os.getpid()), *more], env={}, check=True)


def torch_allocator(library, way, first_size=4):
    torch = ctypes.CDLL(library)
    torch.torch_allocate.argtypes, torch.torch_allocate.restype = [c_size_t] * 2, c_size_t
    torch.torch_free.argtypes = [c_size_t]
    torch.torch_start(way)
    torch.first = torch.torch_allocate(first_size, 0)
    return torch


def first_tensor(library):
    ok(upload(torch_allocator(library, b"native", 4000).first, 4001 if faulty else 4000))


def pytorch(library, way):
    way = way.encode()
    torch = torch_allocator(library, way)
    target = torch.torch_allocate(4000, 0x5000)  # target
    torch.torch_allocate(4000, 0)  # neighbour
    ok(upload(target, 8000 if faulty else 4000))  # copy
    torch.torch_free(target)  # free
    if not faulty:
        torch.torch_allocate(4090, 0)
    ok(fill(target, 4090))
    say(profiled=torch.profiled_bytes())


def pytorch_graph(library):
    torch = torch_allocator(library, b"native")
    with capture():
        scratch = torch.torch_allocate(4000, 0)
        torch.torch_free(scratch)
    ok(fill(scratch, 4000))
    torch.torch_free(torch.torch_allocate(4000, 0))  # as when a checkpoint of the graph's pool is restored
    ok(fill(scratch, 4000))
    first, _ = two_blocks()
    ok(fill(first, 4001 if faulty else 4000))


def launch(name, threads, stream, *arguments):
    """A kernel of tests/frontends/sanitizer."""
    if not MODULES:
        MODULES.append(c_void_p(new(cuda.cuModuleLoad, os.environ["KERNELS"].encode())))
    function = c_void_p(new(cuda.cuModuleGetFunction, MODULES[0], name.encode()))
    values = [c_size_t(argument) for argument in arguments]
    pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
    ok(cuda.cuLaunchKernel(function, 1, 1, 1, threads, 1, 1, 0, c_void_p(stream), pointers, None))  # launch


def unwritten_tensor(library):
    torch = torch_allocator(library, b"native")
    out, empty = torch.torch_allocate(400, 0), torch.torch_allocate(400, 0)  # empty
    launch("fill", 99 if faulty else 100, 0, empty, 0, 1)
    launch("add_one", 100, 0, out, empty, 0)
    say(last=int.from_bytes(download(out + 396, 4)[1], "little"))


def short_tensor(library):
    torch = torch_allocator(library, b"native")
    short = torch.torch_allocate(400, 0)  # short
    launch("fill", 101 if faulty else 100, 0, short, 0, 1)
    ok(cuda.cuCtxSynchronize())


def reused_tensor(library, earlier, user):
    """A tensor takes the bytes of one that a queued download has still to read, and is then written."""
    torch = torch_allocator(library, b"native")
    streams = {name: new(cuda.cuStreamCreate, 1) for name in ("own", "other")}
    pinned = new(cuda.cuMemAllocHost_v2, c_size_t(400))
    old = torch.torch_allocate(400, streams["own"])
    ok(upload(old, 400))
    ok(cuda.cuCtxSynchronize())
    stream = c_void_p(streams[earlier])
    ok(cuda.cuMemcpyDtoHAsync_v2(c_void_p(pinned), c_void_p(old), c_size_t(400), stream))
    torch.torch_free(old)
    assert torch.torch_allocate(400, streams["own"]) == old
    if user != "nobody":
        ok(cuda.cuMemsetD8Async(c_void_p(old), 9, c_size_t(200), c_void_p(streams[user])))
    ok(cuda.cuCtxSynchronize())
    now = download(old, 400)[1]
    say(downloaded=ctypes.string_at(pinned, 400).count(7), written=now.count(9), filled=now.count(UNWRITTEN))


def restored_tensor(library):
    """As from a checkpoint of a graph's pool: a block is handed out again, and its bytes count."""
    torch = torch_allocator(library, b"native")
    with capture():
        kept = torch.torch_allocate(400, 0)
    ok(upload(kept, 400))
    torch.torch_free(kept)
    assert torch.torch_allocate(400, 0) == kept
    say(kept=download(kept, 400)[1].count(7))


def unwritten_array():
    from cupy.cuda import memory, stream

    stream.current = new(cuda.cuStreamCreate, 1)
    pool = allocate(16384)
    ok(cuda.cuCtxSynchronize())
    memory.malloc(pool + 512, 402)
    data = download(pool, 2048)[1]
    say(first=data.find(UNWRITTEN), words=data.count(UNWRITTEN), others=data.count(1))


def unsplit_tensor(library, when):
    torch = torch_allocator(library, b"native")
    torch.torch_allocate_unsplit.restype = c_size_t
    if when == "later":
        torch.torch_allocate(2000, 0)
    torch.torch_allocate_unsplit(c_size_t(100))
    target = torch.torch_allocate(4000, 0)
    ok(upload(target, 4001 if faulty else 4000))


def generated(code):
    """A function whose frame is in a file of Inductor's."""
    return eval(compile(code, "/tmp/torchinductor_user/ab/cab.py", "eval"))


def pytorch_runs_out(library, way):
    torch = torch_allocator(library, b"native")
    for _ in range(20):
        torch.torch_allocate(40000, 0)  # weights
    compiled = generated("lambda torch, size: torch.torch_allocate(size, 0)")
    for step in range(30):
        torch.torch_free(torch.torch_allocate(1000, 0))
        compiled(torch, 2000 + step)  # kept
        for _ in range(5):
            torch.torch_free(torch.torch_allocate(1000, 0))
    torch.torch_run_out(c_size_t(1 << 40), way == "driver")  # refused
    torch.profiled_bytes.restype = ctypes.c_int64
    say(profiled=torch.profiled_bytes())
    sys.exit(1)


def pytorch_throws(library, file, way):
    torch = torch_allocator(library, b"native")
    torch.torch_allocate(40000, 0)
    torch.torch_throw.restype = ctypes.c_bool
    say(whole=int(torch.torch_throw(file.encode(), way == "driver")))  # thrown
    sys.exit(1)


def backward_passes(library, which):
    """The engine's thread frees a block: with no Python frame, from generated code, and from the user's."""
    backward, pool = ctypes.CDLL(library).backward, allocate(16384)
    end = getattr(process, "memguard_block_ended", process.getpid)
    step = ctypes.CFUNCTYPE(None, c_void_p)
    generated = eval(
        compile("lambda block: end(c_void_p(block))", "/torchinductor_a/b.py", "eval"),
        {**globals(), "end": end},
    )
    nested = step(lambda block: backward(end, c_void_p(block)))
    steps = [end, step(generated), step(ended), nested]
    for number, function in enumerate(steps):
        block = made(pool + 1024 * number, 1000)
        say(digits=backward(function, c_void_p(block)))  # backward
    backward(step(generated), c_void_p(made(pool + 4096, 1000)))  # later backward
    say(thrown=backward(None, None))
    if faulty:
        ok(upload(pool + 1024 * int(which), 8))


def compiled_pass(*steps):
    return ctypes.CFUNCTYPE(None, c_void_p)(generated("lambda steps: lambda _: [f() for f in steps]")(steps))


def calls_in_passes(library):
    """The engine's thread allocates, frees with no Python frame at all, and uses what it has freed."""
    backward, memory, context = ctypes.CDLL(library).backward, c_void_p(), new(cuda.cuCtxGetCurrent)
    attach = partial(cuda.cuCtxSetCurrent, c_void_p(context))
    allocation = partial(cuda.cuMemAlloc_v2, byref(memory), c_size_t(64))
    backward(compiled_pass(attach, allocation), None)  # allocates
    backward(cuda.cuMemFree_v2 if faulty else process.getpid, memory)  # frees
    backward(compiled_pass(attach, partial(cuda.cuMemsetD8_v2, memory, 0, c_size_t(64))), None)  # uses


def passes_in_two_threads(library, which):
    """While a thread's pass lasts, another's begins and ends. The first frees a block during and after it."""
    backward, pool = ctypes.CDLL(library).backward, allocate(16384)
    end = getattr(process, "memguard_block_ended", lambda _: None)
    during, after = (partial(end, c_void_p(made(pool + 1024 * i, 1000))) for i in range(2))
    first_began, second_began, freed, second_ended = (threading.Event() for _ in range(4))

    def second():
        first_began.wait()
        backward(compiled_pass(second_began.set, freed.wait), None)
        second_ended.set()

    thread = threading.Thread(target=second)
    thread.start()
    first = compiled_pass(first_began.set, second_began.wait, during, freed.set, second_ended.wait, after)
    backward(first, None)  # first of two
    thread.join()
    if faulty:
        ok(upload(pool + 1024 * int(which), 8))


def weights_alone(library):
    torch = torch_allocator(library, b"native")
    for _ in range(100):
        torch.torch_allocate(4000, 0)
    torch.torch_run_out(c_size_t(1 << 30), False)
    sys.exit(1)


def cupy_runs_out():
    from cupy.cuda import memory

    memory.malloc(allocate(16384), 4000)  # held
    memory.malloc(0, 1 << 30)
    sys.exit(1)


def jax_runs_out(library):
    jax = ctypes.CDLL(library)
    ok(jax.jax_allocate(c_size_t(8 << 20)))  # first array
    sys.exit(jax.jax_allocate(c_size_t(1 << 40)))


def one_line_by_two_ways():
    def twice():
        return allocate(4096)

    allocate(4096)
    twice()


def cupy():
    say(imported_early="cupy" in sys.modules)
    from cupy.cuda import memory, memory_hook

    class OwnHook:
        calls = 0

        def __getattr__(self, _):
            return lambda **_: setattr(self, "calls", self.calls + 1)

    pool, done, own = allocate(16384), queue.Queue(), OwnHook()
    array = memory.malloc(pool, 4000)  # array
    memory_hook.get_memory_hooks()["own"] = own
    memory.free(array)  # release
    if not faulty:
        _thread.start_new_thread(lambda: done.put(memory.malloc(pool, 4000)), ())
        done.get()
    ok(upload(array, 4000))
    say(own_calls=own.calls, hooks=list(memory_hook.get_memory_hooks()))


def kokkos():
    class Space(ctypes.Structure):
        _fields_ = (("name", ctypes.c_char * 64),)

    def tell(event, label, address):
        if callback := getattr(tool, f"kokkosp_{event}_data", None):
            callback(Space(b"Cuda"), label, c_void_p(address), c_size_t(1024))

    tool = ctypes.CDLL(os.environ["KOKKOS_TOOLS_LIBS"], ctypes.RTLD_GLOBAL)
    say(fences=hasattr(tool, "kokkosp_begin_parallel_for"))
    pool, header = allocate(16384), 128
    tell("allocate", b"x", pool)
    tell("allocate", b"y", pool + header + 1024)
    ok(upload(pool, header))
    ok(upload(pool + header, 1025 if faulty else 1024))
    tell("deallocate", b"x", pool)
    ok(upload(pool + header if faulty else pool + 2 * header + 1024, 1024))


ok(cuda.cuInit(0))
ok(cuda.cuCtxSetCurrent(c_void_p(new(cuda.cuDevicePrimaryCtxRetain, 0))))
globals()[sys.argv[1]](*sys.argv[3:])
