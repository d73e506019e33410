"""site_step.py PROBE ROUNDS: times a site and a block, with 512 lines in rotation, 30 frames deep."""

import ctypes
import json
import sys

SITES = 512
probe = ctypes.CDLL(sys.argv[1])
probe.probe_block_time.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
calls = [ctypes.CDLL(None).memguard_block_made, ctypes.CDLL(None).memguard_block_ended]
# As in a framework's modules, every third call goes through the interpreter's C code.
LAYERS = """
class Module:
    def __call__(self, depth, then, line):
        return call(depth, then, line)
def call(depth, then, line):
    return forward(depth, then, line)
def forward(depth, then, line, module=Module()):
    return module(depth - 3, then, line) if depth > 3 else then(line)
"""
SITE = "probe.probe_time(guarded[0], 0)"
BLOCK = "probe.probe_block_time(calls[line // 256] if guarded[0] else None, pool + line % 256 * 512)"


def load(text, file, **names):
    exec(compile(text, file, "exec"), names)
    return names


def measure(name, work, library_frames, pool=0):
    guarded = [False]
    text = f"{LAYERS}def launch(line): return {work}"
    library = load(text, "/site-packages/layers.py", probe=probe, calls=calls, guarded=guarded, pool=pool)
    lines = "".join(f"    total += forward({library_frames - 1}, launch, {line})\n" for line in range(SITES))
    step = load(f"def step(_):\n    total = 0\n{lines}    return total", "train.py", **library)["step"]
    outer = load(LAYERS, "train.py")["forward"]
    samples = {"bare": [], "guarded": []}
    for turn in range(2 * int(sys.argv[2]) + 2):
        guarded[0] = turn % 2 == 1
        samples["guarded" if guarded[0] else "bare"].append(outer(30 - library_frames, step, 0) / SITES)
    print(json.dumps({"name": name, **{key: values[1:] for key, values in samples.items()}}))


pool = ctypes.c_size_t()
ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(pool), ctypes.c_size_t(1 << 20))
for distance, frames in ("near", 2), ("far", 29):
    measure(f"site-python-{distance}", SITE, frames)
    measure(f"block-python-{distance}", BLOCK, frames, pool.value)
