"""SIGKILL at random moments, in processes that share their log with one that goes on."""

import contextlib
import glob
import json
import mmap
import os
import random
import re
import struct
import subprocess
import time
from collections import Counter

import harness
import pytest

KILLS = 200
RECORDS_FOR_A_SITE = 100


class Victim:
    def __init__(self, folder, name, *args):
        self.spares = {}
        path = folder / name
        path.write_bytes(bytes(16))
        with open(path, "r+b") as file:
            self.words = mmap.mmap(file.fileno(), 16)
        settings = {"LD_PRELOAD": harness.PRELOAD, "MEMGUARD_LOG": folder / "shared.log"}
        self.process = subprocess.Popen(
            [harness.program("faults_victim"), path, *args],
            env=harness.environment({**settings, "MEMGUARD_VERBOSITY": "quiet"}),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        for table in [*self.tables(), *self.spares.values()]:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(table)

    @property
    def returned(self):
        return struct.unpack("QQ", self.words)[1]

    def wait_for(self, calls):
        while not self.words[0] or self.returned < calls:
            assert self.process.poll() is None, "the victim ended by itself"
            time.sleep(0.0001)

    def kill(self):
        self.keep_tables()
        self.process.kill()
        self.process.wait()
        self.keep_tables()

    def keep_tables(self):
        """Any guarded process that starts may remove a dead one's table, but not under a second name."""
        for table in set(self.tables()) - set(self.spares):
            with contextlib.suppress(FileNotFoundError):
                os.link(table, spare := table.replace("/memguard.", "/spare-memguard."))
                self.spares[table] = spare

    def inspect(self):
        """Tries again until the table has lasted for a whole inspection."""
        while True:
            for table, spare in self.spares.items():
                with contextlib.suppress(FileExistsError):
                    os.link(spare, table)
            run = harness.bare(harness.COMMAND, "inspect", self.process.pid)
            if all(map(os.path.exists, self.spares)):
                return run

    def tables(self):
        return glob.glob(f"/dev/shm/memguard.{self.process.pid}.*")


def whole_records(data):
    """A kill may cut a record short, and another process's then follows on the same line."""
    for text in re.split(rb'(?=\{"v":)', data):
        if text.endswith(b"\n"):
            yield json.loads(text)


def logged_counts(records, pid):
    sites = Counter()
    for record in records:
        key = record.get("rule"), record.get("site")
        if record["pid"] == pid and record["type"] in ("finding", "repeats"):
            sites[key] = record["count"] if record["type"] == "repeats" else sites[key] + 1
    counts = Counter()
    for (rule, _), count in sites.items():
        counts[rule] += count
    return counts


def folded(count):
    """The least that the log may show of a site's findings."""
    return count if count <= RECORDS_FOR_A_SITE else max(RECORDS_FOR_A_SITE, 1 << count.bit_length() - 1)


def check_inspection(victim):
    run = victim.inspect()
    if victim.returned:
        assert run.status == 0 and "killed or crashed" in run.stdout and "not mapped" in run.stdout, str(run)
    elif run.status != 0:
        assert run.status == 2 and re.search("no table of yours|died while making it", run.stderr), str(run)


@pytest.mark.slow
@pytest.mark.simulator
def test_a_kill_loses_no_returned_finding_and_stalls_nobody(tmp_path):
    choose = random.Random(8)
    log = tmp_path / "shared.log"
    logged = 0
    with Victim(tmp_path, "bystander", "20000") as bystander:
        bystander.wait_for(1)
        for _ in range(KILLS):
            start = log.stat().st_size
            with Victim(tmp_path, "victim") as victim:
                # While it starts, among its first findings, and where repeats are folded.
                victim.wait_for(choose.choice([0, choose.randrange(1, 20), choose.randrange(20, 400)]))
                time.sleep(choose.random() ** 3 * 0.003)
                victim.kill()
                with open(log, "rb") as file:
                    file.seek(start)
                    data = file.read()
                counts = logged_counts(whole_records(data[max(data.find(b'{"v":'), 0) :]), victim.process.pid)
                overruns, columns = victim.returned // 4, victim.returned - victim.returned // 4
                assert min(overruns, 4096) <= counts["out-of-bounds"] <= overruns + 1
                assert folded(columns) <= counts["sparse-span"] <= columns + 1
                logged += counts.total()
                check_inspection(victim)
        bystander.wait_for(bystander.returned + 4)
        bystander.process.terminate()
        assert bystander.process.wait(timeout=30) == 0
        assert bystander.tables() == []

    report = harness.bare(harness.COMMAND, "report", "--format", "json", log, timeout=120)
    assert report.status == 1, str(report)
    assert sum(site["count"] for site in json.loads(report.stdout)["findings"]) >= logged + bystander.returned
    log.unlink()
