"""The loader's behaviour stays exact, and programs that know nothing of GPUs run as before."""

import os
import shutil
import sys

import harness
import pytest

FIXED = ("sparse-span", "fixed")
COLUMN = {"result": 0, "digits": 9249}

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize("launch", [harness.bare, harness.guarded])
@pytest.mark.parametrize("case", ["errors_of_dlsym", "errors_across_calls", "constructor_waits_for_a_thread"])
def test_what_holds_of_the_loader_still_holds(case, launch):
    run = launch("guest_loader", case)
    assert run.status == 0, str(run)


@pytest.mark.parametrize("who", ["thread", "constructor"])
def test_faulty_calls_are_reported_while_a_constructor_holds_the_loaders_lock(who):
    run = harness.guarded("guest_loader", "constructor_waits_for_a_thread", env={"FAULTY_IN": who})
    assert (run.status, run.facts) == (
        0,
        {"column": 0, "overrun": 1, "overlap": 0, "bad_free": 1, "later": 1},
    ), str(run)
    *during, later = (finding["stack"][0] for finding in run.findings)
    assert len(during) == 4 and "download_column" in during[0]["function"]
    # Lines need a library that only the lock's holder can load.
    assert {"line" in frame for frame in during} == {who == "constructor"} and "line" in later


def test_a_library_in_the_place_of_an_unloaded_one_has_its_own_sites():
    run = harness.guarded("guest_loader", "plugin_in_anothers_place")
    assert run.status == 0 and run.facts["at_twin_a"] == run.facts["at_twin_b"], str(run)
    modules = [
        os.path.basename(group["made"][0]["module"])
        for group in run.summary["held"]
        if group["kind"] == "plain"
    ]
    assert modules == ["guest_twin_a.so", "guest_twin_b.so"]


def test_a_driver_that_is_closed_and_loaded_again_stays_guarded():
    run = harness.guarded("guest_loader", "reload_the_driver")
    assert (run.status, run.facts, run.verdicts) == (0, COLUMN, [FIXED] * 3), str(run)
    assert run.stdout.count("digits=9249") == 3


def test_a_plugins_stub_is_called_and_the_driver_behind_it_is_guarded():
    run = harness.guarded("guest_loader", "plugin_with_a_stub")
    assert (run.status, run.facts) == (0, {"stub_calls": 1, "stub_result": 3, **COLUMN}), str(run)
    assert run.verdicts == [FIXED]


def test_a_plugins_own_function_with_a_drivers_name_is_handed_out_as_it_is():
    run = harness.guarded("guest_loader", "plugin_with_an_unrelated_function")
    assert (run.status, run.facts) == (0, {"answer": "the plugin's own"}), str(run)


PYTHON = """
import concurrent.futures, ctypes, hashlib, multiprocessing, sqlite3, subprocess
print(ctypes.CDLL(None).abs(-3), hasattr(ctypes.CDLL(None), "cuInit"), hashlib.sha256(b"").hexdigest())
print(sqlite3.connect(":memory:").execute("select 6 * 7").fetchone(), subprocess.getoutput("echo child"))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(abs, [-1, -2]))
print(list(concurrent.futures.ThreadPoolExecutor(2).map(str, range(3))))
"""
# The JVM finds its native methods with dlsym, and turns SIGSEGV into exceptions.
JAVA = """
class Main {
  static int depth(int n) { return depth(n + 1) + 1; }
  public static void main(String[] none) throws Exception {
    int[] nothing = null;
    try { nothing[0]++; } catch (NullPointerException e) { System.out.println("null"); }
    try { depth(0); } catch (StackOverflowError e) { System.out.println("deep"); }
    System.out.println(new ProcessBuilder("true").start().waitFor() + new java.util.zip.CRC32().getValue());
  }
}
"""
GIT = "git init -q -b main . && echo a > a && git add a && git -c user.name=t -c user.email=t@example.invalid"
SCRIPTS = {
    "bash": "f() { echo $(($1 * 2)); }; for i in 1 2; do f $i & wait; done | sort -r; cat <(echo $(echo in))",
    "git": f"{GIT} commit -qm one && git gc -q && git log --format=%s%T && git fsck && rm -rf .git a",
    "python3": f'"{sys.executable}" -c "$PYTHON_TEXT"',
    "java": 'echo "$JAVA_TEXT" > Main.java && java -XX:TieredStopAtLevel=1 Main.java && rm Main.java',
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_everyday_programs_do_not_notice(name, tmp_path):
    if shutil.which(name) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    env = {"PYTHON_TEXT": PYTHON, "JAVA_TEXT": JAVA, "HOME": tmp_path}
    env |= {key: None for key in os.environ if key.startswith("GIT_")}
    runs = [
        launch(shutil.which("bash"), "-c", SCRIPTS[name], env=env, folder=tmp_path, timeout=120)
        for launch in (harness.bare, harness.guarded)
    ]
    assert runs[0].status == 0 and runs[0].stdout, str(runs[0])
    assert (runs[1].status, runs[1].stdout, runs[1].stderr) == (0, runs[0].stdout, runs[0].stderr)
    assert list(tmp_path.iterdir()) == []
