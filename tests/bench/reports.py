"""Times `memguard report` on a log of many sites. Usage: reports.py COMMAND SITES FORMAT

Each site is another address in the command's own code, so each needs a source line looked up.
"""

import json
import os
import re
import subprocess
import sys
import tempfile


def write_log(path, binary, sites):
    about = subprocess.run(["readelf", "-nSW", binary], capture_output=True, text=True, check=True).stdout
    build_id = re.search(r"Build ID: (\w+)", about)[1]
    start, size = (int(word, 16) for word in re.search(r"\.text +PROGBITS +(\w+) \w+ (\w+)", about).groups())

    def stack(first):
        offsets = [first, *(start + size * depth // 9 for depth in range(1, 8))]
        return [dict(module=binary, build_id=build_id, offset=hex(offset)) for offset in offsets]

    origin = dict(v=1, type="finding", run="1", pid=1, host="node", time=1)
    label = dict(
        rule="use-after-free", action="refused", call="cuMemcpy", message=["what happened " * 10] * 3
    )
    freed = dict(
        kind="plain", address="0x1000", size=64, state="freed", made=stack(start + 1), ended=stack(start + 2)
    )
    with open(path, "w") as log:
        for site in range(sites):
            own = dict(site=site, stack=stack(start + 1 + site * size // sites), ranges=[freed])
            print(json.dumps(origin | label | own, separators=(",", ":")), file=log)


def main(command, sites, form):
    with tempfile.TemporaryDirectory() as folder:
        write_log(f"{folder}/log", command, sites)
        words = [command, "report", "-f", form, "-o", os.devnull, f"{folder}/log"]
        _, status, usage = os.wait4(os.posix_spawn(command, words, os.environ), 0)
    assert os.waitstatus_to_exitcode(status) == 1
    print(json.dumps(dict(seconds=usage.ru_utime + usage.ru_stime, megabytes=usage.ru_maxrss / 1024)))


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
