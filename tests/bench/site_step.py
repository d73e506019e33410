"""site_step.py PROBE ROUNDS [NAME]: times a site, with 512 in rotation and stacks 30 frames deep."""

import ctypes
import json
import sys

SITES = 512
probe_time = ctypes.CDLL(sys.argv[1]).probe_time
# As in a framework's modules, every third call goes through the interpreter's C code.
LAYERS = """
class Module:
    def __call__(self, depth, then):
        return call(depth, then)
def call(depth, then):
    return forward(depth, then)
def forward(depth, then, module=Module()):
    return module(depth - 3, then) if depth > 3 else then()
"""


def load(text, file, **names):
    exec(compile(text, file, "exec"), names)
    return names


def measure(name, library_frames, rounds):
    guarded = [False]
    text = LAYERS + "def launch(): return probe_time(guarded[0], 0)"
    library = load(text, "/site-packages/layers.py", probe_time=probe_time, guarded=guarded)
    line = f"    total += forward({library_frames - 1}, launch)\n"
    step = load(f"def step():\n    total = 0\n{line * SITES}    return total", "train.py", **library)["step"]
    outer = load(LAYERS, "train.py")["forward"]
    samples = {"bare": [], "guarded": []}
    for turn in range(2 * rounds + 2):
        guarded[0] = turn % 2 == 1
        samples["guarded" if guarded[0] else "bare"].append(outer(30 - library_frames, step) / SITES)
    print(json.dumps({"name": name, **{key: values[1:] for key, values in samples.items()}}))


for name, library_frames in (("site-python-near", 2), ("site-python-far", 29)):
    if name in sys.argv[3:] or not sys.argv[3:]:
        measure(name, library_frames, int(sys.argv[2]))
