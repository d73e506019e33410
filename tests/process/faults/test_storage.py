"""Full, absent and unwritable places for the log, stderr and the table; and who may read or plant them.

Whatever fills or hides a file system does so in a mount namespace of its own.
"""

import functools
import os
import shutil
import stat

import harness
import pytest

FIXED = ("sparse-span", "fixed")
NOBODY = 65534
OWN_SHM = "mount -n -t tmpfs -o size={} none /dev/shm"
UNSHARE = [shutil.which("unshare") or "/usr/bin/unshare", "--mount", "--propagation=private"]
UNSHARE += [] if os.geteuid() == 0 else ["--map-root-user"]

pytestmark = pytest.mark.simulator
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's file")


@functools.cache
def namespaces_are_allowed():
    return os.path.exists(UNSHARE[0]) and harness.bare(*UNSHARE, "sh", "-c", OWN_SHM.format("1m")).status == 0


def shell(script, *prefix, **options):
    """Runs a script under memguard, with the test programs and the command on its path."""
    env = {"PATH": f"{harness.PROGRAMS}:{harness.COMMAND.parent}:{os.environ['PATH']}"}
    return harness.guarded(*prefix, shutil.which("bash"), "-ec", script, env=env, **options)


def in_namespace(script, **options):
    if not namespaces_are_allowed():
        pytest.skip("mount namespaces are not allowed here")
    return shell(script, *UNSHARE, **options)


def check_one_warning(run, cause, variable):
    warnings = [line for line in run.stderr.splitlines() if line.startswith("memguard: warning")]
    assert (run.status, run.facts.get("column"), len(warnings)) == (0, 0, 1), str(run)
    assert cause in warnings[0] and variable in warnings[0], str(run)
    assert "fixed sparse-span" in run.stderr


DISK = "mkdir disk; mount -n -t tmpfs -o size=64k none disk"


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        ("head -c 64k /dev/zero > disk/filler", "No space left"),
        ("true", "No space left"),
        ("mount -n -o remount,ro disk", "Read-only"),
    ],
    ids=["full", "fills_up", "read_only"],
)
def test_a_disk_that_takes_no_log(prepare, cause):
    run = in_namespace(f"{DISK}; {prepare}; faults_endurance sites 100", log="disk/log")
    check_one_warning(run, cause, "MEMGUARD_LOG")


def test_a_log_that_was_cut_short_is_still_read_with_what_follows_it():
    run = in_namespace(
        f"{DISK}; faults_endurance sites 100; mount -n -o remount,size=1m disk; guest_column;"
        "echo status=$(memguard report --rule sparse-span disk/log >&2; echo $?)",
        log="disk/log",
        verbosity="quiet",
    )
    assert (run.status, run.facts["status"]) == (0, 1) and "download_column" in run.stderr, str(run)


def test_a_limit_on_file_size_raises_no_signal():
    run = shell("ulimit -f 100; faults_endurance sites 100", log="log.txt", table="private")
    check_one_warning(run, "File too large", "MEMGUARD_LOG")
    run = shell("ulimit -f 100; faults_endurance holdings 5000")
    check_one_warning(run, "File too large", "MEMGUARD_TABLE")


@pytest.mark.parametrize(
    "redirection",
    ["mkfifo pipe; exec 3<>pipe 2>pipe 3<&-", "exec 2>&-", "exec 2>/dev/full", "exec 2</dev/null"],
)
def test_a_broken_stderr_stops_nothing(redirection):
    # Python leaves SIGPIPE at its default in a child, so that would end the program.
    run = shell(f"{redirection}; guest_column", verbosity="trace")
    assert (run.status, run.facts, run.verdicts) == (0, {"column": 0}, [FIXED]), str(run)


def test_a_log_that_is_a_pipe_with_no_reader_does_not_hang():
    check_one_warning(shell("mkfifo pipe; guest_column", log="pipe"), "pipe", "MEMGUARD_LOG")


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (OWN_SHM.format("64k") + "; head -c 64k /dev/zero > /dev/shm/filler", "No space left"),
        (OWN_SHM.format("256k"), "No space left"),
        (OWN_SHM.format("1m,ro"), "Read-only"),
        ("mount -n -t tmpfs none /dev", "No such file"),
    ],
    ids=["full", "fills_up", "read_only", "absent"],
)
def test_without_shared_memory_the_table_goes_private(prepare, cause):
    run = in_namespace(
        f"{prepare}; faults_endurance holdings 20000; echo left=$(ls /dev/shm | grep -c memguard)"
    )
    check_one_warning(run, cause, "MEMGUARD_TABLE")
    assert (run.verdicts, run.facts["left"], len(run.records("warning"))) == ([FIXED], 0, 1), str(run)
    assert run.summary["held_count"] == 20000 + 1 + 3


def test_the_variable_that_the_warning_names_ends_it():
    run = in_namespace("mount -n -t tmpfs none /dev; guest_column", table="private")
    assert run.verdicts == [FIXED] and "warning" not in run.stderr, str(run)


def test_dead_processes_leave_only_a_few_tables():
    script = OWN_SHM.format("64m") + "; for i in {1..20}; do guest_process exec; done; ls /dev/shm | wc -l"
    assert in_namespace(script).stdout.split()[-1] == "8"


def test_dead_tables_keep_only_a_sixteenth_of_shared_memory():
    run = in_namespace(
        f"{OWN_SHM.format('64m')}; for i in 1 2 3 4 5 6; do table=/dev/shm/memguard.$i.1;"
        "head -c 1500k /dev/zero > $table; touch -d @$i $table; done;"
        "head -c 5m /dev/zero > /dev/shm/memguard.7.1; guest_column; ls /dev/shm"
    )
    assert run.stdout.split() == ["column=0", "memguard.5.1", "memguard.6.1"], str(run)


@pytest.mark.parametrize("ranks", [1, 8])
def test_tables_leave_three_quarters_of_shared_memory_to_the_program(ranks):
    # Each rank's table would take 2 MiB, or alone 16 MiB. It lives until the program has had its part.
    until_done = "<(while [[ ! -e done ]]; do sleep 0.05; done)"
    rank = f"faults_endurance holdings {160_000 // ranks} wait > $i.out < {until_done}"
    run = in_namespace(
        f"{OWN_SHM.format('16m')}; for i in {{1..{ranks}}}; do {rank} & done;"
        f"until [[ $(cat *.out | grep -c column=0) == {ranks} ]]; do sleep 0.05; done;"
        "echo tables=$(du -k /dev/shm | cut -f1);"
        "head -c 12m /dev/zero > /dev/shm/own || echo short=1; touch done; wait",
        log="none",
    )
    assert run.status == 0 and set(run.facts) == {"tables"} and run.facts["tables"] >= 1024, str(run)
    assert "at most a quarter" in run.stderr


def test_logs_and_tables_are_private_and_hold_no_buffer_contents(tmp_path):
    run = shell("umask 0; faults_secrets", folder=tmp_path, verbosity="trace")
    assert run.status == 0 and len({rule for rule, _ in run.verdicts}) >= 6, str(run)
    assert run.facts["table_mode"] == stat.S_IMODE((tmp_path / harness.LOG_NAME).stat().st_mode) == 0o600
    table = (tmp_path / "table").read_bytes()
    assert run.facts["at_buffer"].to_bytes(8, "little") in table
    assert hex(run.facts["at_buffer"]).encode() in run.files[harness.LOG_NAME]
    word = b"s3cr"
    spellings = [word, word.hex().encode(), word[::-1].hex().encode(), word.hex(" ").encode()]
    spellings.append(str(int.from_bytes(word * 2, "little")).encode())
    for place in (table, run.files[harness.LOG_NAME], run.stderr.encode()):
        assert [text for text in spellings if text in place] == []


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        ("ln -s precious log", "symbolic link"),
        ("ln -s elsewhere log", "symbolic link"),
        ("ln precious log", "hard link"),
        pytest.param(f"touch log; chmod 666 log; chown {NOBODY} log", "another user", marks=needs_root),
        pytest.param(f"mkfifo log; chown {NOBODY} log; exec 3<>log", "another user", marks=needs_root),
    ],
)
def test_a_name_planted_for_the_log_is_not_written(plant, cause, tmp_path):
    run = shell(f"touch precious; {plant}; guest_column", folder=tmp_path, log="log")
    check_one_warning(run, cause, "MEMGUARD_LOG")
    sizes = {path.name: path.stat().st_size for path in tmp_path.iterdir() if path.exists()}
    assert set(sizes) <= {"precious", "log"} and not any(sizes.values())


PLANTED = "/dev/shm/memguard.77.1"


@pytest.mark.parametrize(
    "plant",
    [
        f"ln -s $PWD/table {PLANTED}",
        f"mkfifo {PLANTED}",
        f"mkdir {PLANTED}",
        pytest.param(f"cp table {PLANTED}; chown {NOBODY} {PLANTED}", marks=needs_root),
    ],
    ids=["link", "pipe", "folder", "another_users"],
)
def test_a_name_planted_for_a_table_is_neither_read_nor_reaped(plant):
    run = in_namespace(
        f"{OWN_SHM.format('64m')}; faults_secrets; {plant}; for i in {{1..10}}; do guest_process exec; done;"
        "cp table /dev/shm/memguard.78.1; memguard inspect 78 > /dev/null;"
        f"echo status=$(memguard inspect 77; echo $?); test -e {PLANTED}",
        verbosity="quiet",
    )
    assert (run.status, run.facts["status"]) == (0, 2) and "no table of yours" in run.stderr, str(run)
