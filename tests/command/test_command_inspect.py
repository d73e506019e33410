"""`memguard inspect` on live, killed, torn and damaged tables."""

import random
import re
import struct

import harness
import pytest
from command_support import GRID, MIB, line_of, memguard, started, tables_of

GUARDED = {"LD_PRELOAD": harness.PRELOAD, "MEMGUARD_LOG": "none", "PMI_RANK": 5}


@pytest.fixture
def live(tmp_path):
    with started(GRID, "column", "stale", "wait", cwd=tmp_path, env=GUARDED) as (process, pid):
        yield process, pid


def address_map(text):
    """(size, kind) of each row."""
    section = text.split("Address map\n")[1].split("\n\n")[0]
    return re.findall(r"^ +0x\w+ +(\d+ \w+) +(not mapped|\w+)", section, re.MULTILINE)


def first_address(text):
    return int(re.search(r"0x\w+", text)[0], 16)


GRID_MAP = [("12 MiB", "reservation"), *[("2 MiB", "mapping"), ("2 MiB", "not mapped")] * 3]


def test_a_live_process_is_shown_and_left_alone(live):
    process, pid = live
    (table,) = tables_of(pid)
    before = table.read_bytes()
    text = memguard("inspect", pid).stdout
    assert text.startswith(f"rank 5 (pid {pid} ") and "running" in text
    assert address_map(text) == GRID_MAP
    for call in ("cuMemAddressReserve", "cuMemMap", "cuMemAlloc(&cache", "cuMemFree(cache)"):
        assert f"grid.cpp:{line_of(call)}\n" in text
    assert re.search(
        rf"^{pid} +5 +running .* 6 MiB in 3 ranges +grid ", memguard("inspect").stdout, re.MULTILINE
    )
    assert table.read_bytes() == before

    process.communicate("\n")
    done = memguard("inspect", pid)
    assert (process.returncode, done.returncode) == (0, 2) and "no table" in done.stderr


def test_a_killed_process_keeps_its_map(live):
    process, pid = live
    process.kill()
    process.wait()
    text = memguard("inspect", tables_of(pid)[0].name).stdout
    assert "killed or crashed" in text and address_map(text) == GRID_MAP


def test_one_address(live):
    _, pid = live
    base = first_address(memguard("inspect", pid).stdout)
    text = memguard("inspect", pid, "--address", hex(base + 5 * MIB)).stdout
    assert "5 MiB into the live reservation" in text and "1 MiB into the live mapping" in text


def test_a_table_that_keeps_changing_can_be_read(tmp_path):
    with started(GRID, "column", "churn", cwd=tmp_path, env=GUARDED) as (process, pid):
        for _ in range(10):
            rows = address_map(memguard("inspect", pid).stdout)
            assert [row for row in rows if row[1] != "plain"] == GRID_MAP
        assert process.poll() is None


# These spoil the table of a process that only waits: other runs never reap a live table.
def test_a_torn_record_is_left_out_and_counted(live):
    _, pid = live
    base = first_address(memguard("inspect", pid).stdout)
    with tables_of(pid)[0].open("r+b") as table:
        table.seek(table.read().index(struct.pack("QQ", base + 4 * MIB, 2 * MIB)) + 8)
        table.write(struct.pack("Q", 3 * MIB))
    done = memguard("inspect", pid)
    assert done.returncode == 0 and "half written or damaged: 1 record" in done.stdout
    assert address_map(done.stdout) == [*GRID_MAP[:2], ("6 MiB", "not mapped"), *GRID_MAP[-2:]]


def test_what_is_no_table_gets_a_message(live):
    _, pid = live
    with tables_of(pid)[0].open("r+b") as table:
        table.write(b"garbage!")
    done = memguard("inspect", pid)
    assert done.returncode == 2 and "cannot read the table" in done.stderr
    assert re.search(rf"^{pid} +- +unreadable", memguard("inspect").stdout, re.MULTILINE)


def test_no_damage_crashes_it(live):
    _, pid = live
    (path,) = tables_of(pid)
    whole = path.read_bytes()
    filled = [at for at, byte in enumerate(whole) if byte]
    rng = random.Random(1)
    outputs = set()
    for attempt in range(40):
        data = bytearray(whole)
        for at in rng.sample(filled, 12):
            data[at] = rng.randrange(256)
        path.write_bytes(data[: rng.choice(filled)] if attempt % 4 == 0 else data)
        done = memguard("inspect", "--full", pid)
        assert done.returncode in (0, 2) and "\x1b" not in done.stdout, done.stderr
        outputs.add(done.stdout)
    assert any("damaged" in text for text in outputs)
