"""python_sites.py PROBE: checks each site that the stack store gives against the interpreter's own frames."""

import ctypes
import gc
import random
import sys
import threading

probe = ctypes.CDLL(sys.argv[1])  # it lets go of the interpreter's lock during a call
probe.probe_text.restype = ctypes.c_char_p
PACKAGE = "/env/lib/python3/site-packages/"
LIBRARY = """\
import sys
def launch():
    return probe.probe_site(0), lines_of(sys._getframe())
def call(depth, then):
    return call(depth - 1, then) if depth else then()
class Module:
    def __init__(self, then):
        self.result = then()
    def __call__(self, then):
        return then()
def generate(then):
    yield then()
def through_c(then):
    return next(map(lambda _: then(), [0]))
"""


def lines_of(innermost):
    """The library's line and the user's, as the probe spells them."""
    user = innermost
    while user and "/lib/python3" in user.f_code.co_filename:
        user = user.f_back
    frames = [innermost] if user in (None, innermost) else [innermost, user]
    return [f"{f.f_code.co_name} {f.f_code.co_filename.split('/')[-1]}:{f.f_lineno}" for f in frames]


def load(text, file):
    names = {"probe": probe, "lines_of": lines_of}
    exec(compile(text, file, "exec"), names)
    return names


library = load(LIBRARY, PACKAGE + "frame€work.py")
launch, call, Module = library["launch"], library["call"], library["Module"]
WAYS = [
    lambda then: then(),  # the user's own frame, further in
    lambda then: Module(then).result,
    lambda then: Module(int)(then),
    lambda then: next(library["generate"](then)),
    lambda then: library["through_c"](then),
]
wrong = []
ids = {}


def check(result):
    site, expected = result
    given = probe.probe_text(site).decode(errors="surrogateescape").splitlines()
    if given != expected or ids.setdefault(tuple(expected), site) != site:
        wrong.append((given, expected))


def rotate(seed):
    """The same library line from many of the user's, at depths that vary."""
    pick = random.Random(seed)
    for _ in range(2000):
        depth, way = pick.choice([0, 1, 2, 3, 4, 5, 30, 300]), pick.choice(WAYS)
        check(way(launch))
        check(call(depth, launch))
        check(call(depth, lambda way=way: way(launch)))


def reuse():
    """Code that takes the address of freed code, and differs in its file, its name or only its line."""
    pick = random.Random(0)
    addresses = []
    for _ in range(1500):
        file = pick.choice(["a.py", "b.py", "é.py", "\U0001f600.py", "\udcff.py", PACKAGE + "c.py"])
        name = pick.choice("fgλ")
        names = load(f"def {name}(then):" + "\n" * pick.randint(1, 3) + " return then()", file)
        addresses.append(id(names[name].__code__))
        for _ in range(2):
            check(call(2, lambda: names[name](launch)))  # noqa: B023
        names.clear()
    return len(addresses) - len(set(addresses))


threads = [threading.Thread(target=rotate, args=(seed,)) for seed in range(2)]
for thread in threads:
    thread.start()
reused = reuse()
for thread in threads:
    thread.join()
reused += reuse()
gc.collect()

# A thread with none of the user's frames, and one with none at all.
results = []
alone = threading.Thread(target=results.extend, args=(map(call, [3], [launch]),))
alone.start()
alone.join()
check(results[0])
marker, *native = probe.probe_text(probe.probe_site_of_new_thread()).decode().splitlines()

# These are still at it when the interpreter stops.
for _ in range(2):
    threading.Thread(target=lambda: any(launch() is None for _ in iter(int, 1)), daemon=True).start()
print(f"wrong={ascii(wrong[:3])}\nsites={len(ids)}\nreused={reused}")
print(f"marker={marker.strip()}\nnative={len(native)}")
