"""Each way of installing memguard gives one that repairs a sparse copy, away from the checkout."""

import os
import re
import shutil
import signal
import subprocess
import sys

import case_runner
import harness
import pytest
from python_checks import assert_faulty_tests_fail

pytestmark = pytest.mark.simulator
INSTALLED = {
    "bin/memguard",
    "share/man/man1/memguard.1",
    "share/bash-completion/completions/memguard",
    "share/zsh/vendor-completions/_memguard",
    "share/fish/vendor_completions.d/memguard.fish",
    "include/memguard.h",
    "share/doc/memguard/LICENSE",
}
CASE = ("sparse_cases", "column_from_row_1")
KERNEL_CASE = ("kernel_access_cases", "write_past_the_end")


def call(*command, cwd=None):
    done = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def assert_repaired(run):
    assert (run.facts.get("first"), run.facts.get("second"), run.facts.get("bytes")) == (2, 4, "right"), str(
        run
    )
    assert run.verdicts == [("sparse-span", "fixed")]


def assert_library_repairs(library):
    assert harness.bare(*CASE).facts["result"] == 1
    assert_repaired(harness.guarded(*CASE, env={"LD_PRELOAD": library}))


def assert_installation_works(prefix):
    files = {str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file()}
    assert files >= INSTALLED
    assert {os.path.basename(name) for name in files if ".so" in name} == {
        "libmemguard.so",
        "libmemguard-heap.so",
    }
    command = prefix / "bin/memguard"
    assert str(harness.BUILD) not in call("readelf", "-d", command)
    assert_repaired(
        harness.bare(command, "run", "--log", "log.jsonl", "--", harness.program(CASE[0]), CASE[1])
    )
    preloaded = harness.bare(command, "run", "--", "printenv", "LD_PRELOAD").stdout
    assert preloaded.startswith(str(prefix))


def test_an_installation_can_be_moved(tmp_path):
    call("cmake", "--install", harness.BUILD, "--prefix", tmp_path / "first")
    assert_installation_works((tmp_path / "first").rename(tmp_path / "second"))


def package(generator, folder):
    call("cpack", "-G", generator, "--config", harness.BUILD / "CPackConfig.cmake", "-B", folder / "made")
    (made,) = (path for path in (folder / "made").iterdir() if path.is_file())
    return made


def test_the_archive(tmp_path):
    shutil.unpack_archive(package("TGZ", tmp_path), tmp_path / "unpacked")
    (prefix,) = (tmp_path / "unpacked").iterdir()
    assert_installation_works(prefix)


def test_the_debian_package(tmp_path):
    deb = package("DEB", tmp_path)
    assert "libdw1" in call("dpkg-deb", "--field", deb, "Depends")
    call("dpkg-deb", "--extract", deb, tmp_path / "root")
    assert_installation_works(tmp_path / "root/usr")


def test_a_clone_builds_against_the_cuda_12_headers_with_no_nvcc(tmp_path):
    call("git", "clone", "-q", harness.ROOT.as_uri(), tmp_path / "clone")
    headers = harness.cached("cuda12", "targets/*/include/cuda.h").parent
    options = [
        "-DMEMGUARD_BUILD_TESTS=OFF",
        "-DMEMGUARD_BUILD_COMMAND=OFF",
        "-DMEMGUARD_WERROR=ON",
        "-DNVCC=OFF",
    ]
    options += ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-g1"]  # which builds in half the time
    call("cmake", "-B", "build", *options, f"-DCUDA_INCLUDE_DIR={headers}", cwd=tmp_path / "clone")
    call("cmake", "--build", tmp_path / "clone/build", "--parallel", os.cpu_count())
    library = tmp_path / "clone/build/lib/libmemguard.so"
    assert harness.exports(library) == harness.exports(harness.PRELOAD)
    assert_library_repairs(library)
    run = harness.guarded(*KERNEL_CASE, level="deep", env={"LD_PRELOAD": library})
    assert (run.status, run.findings) == (0, []) and "without nvcc" in run.stderr, str(run)


def assert_needs_only_the_c_library(library):
    dynamic = call("readelf", "-d", library)
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", dynamic)
    assert needed and all(re.match(r"(lib(c|m|dl|rt|pthread)\.so|ld-linux)", name) for name in needed), needed
    assert not re.search("RPATH|RUNPATH", dynamic)


def test_the_preload_needs_only_the_c_library():
    assert_needs_only_the_c_library(harness.PRELOAD)
    assert_needs_only_the_c_library(harness.HEAP)


@pytest.fixture
def release(once):
    harness.cached("glibc217", "bin/*-g++")
    once("release", lambda: call(harness.ROOT / "tools/release"))
    return harness.ROOT / "build-release/libmemguard.so"


def test_the_release_build_needs_only_glibc_2_17(release):
    versions = re.findall(r"GLIBC_2\.(\d+)", call("readelf", "-V", release))
    assert max(map(int, versions)) <= 17
    assert_needs_only_the_c_library(release)
    assert harness.exports(release) == harness.exports(harness.PRELOAD)
    assert_library_repairs(release)


def test_the_release_build_runs_on_glibc_2_17(release, tmp_path):
    """The simulator and some programs are built for that C library, and started by its own loader."""
    tests = harness.ROOT / "tests"
    loader = harness.cached("glibc217", "*/sysroot/lib64/ld-2.17.so")
    compiler = [
        harness.cached("glibc217", "bin/*-g++"),
        "-std=c++20",
        "-fPIC",
        "-pthread",
        f"-I{harness.ROOT}",
    ]
    compiler += ["-isystem", release.parent / "include", "-static-libstdc++", "-static-libgcc"]

    def build(name, *arguments):
        call(*compiler, "-o", name, *arguments, "-ldl", "-lrt", cwd=tmp_path)
        return tmp_path / name

    script = f"-Wl,-Bsymbolic,-soname,libcuda.so.1,--version-script={tests}/simulators/cuda/exports.map"
    driver = build("libcuda.so.1", "-shared", script, *tests.glob("simulators/cuda/*.cpp"))
    frame = [tests / "support/case_frame.cpp", "-rdynamic", f"-Wl,--dynamic-linker={loader}"]
    build("attach_plugin.so", "-shared", tests / "attach/plugin.cpp", driver)
    lookups = build("lookups", tests / "attach/loader_cases.cpp", *frame)
    store = build("store", tests / "frontends/cpu_access/store_through_pointer.cpp", frame[-1], driver)

    env = {"LD_LIBRARY_PATH": f"{tmp_path}:{loader.parent}"}
    preloaded = {**env, "LD_PRELOAD": release}
    for case in case_runner.case_names("loader_cases"):
        old, new = harness.guarded(lookups, case, env=preloaded), harness.guarded("loader_cases", case)
        assert (old.status, old.facts, old.verdicts) == (0, new.facts, new.verdicts), str(old)
    assert harness.bare(store, env=env).status == -signal.SIGSEGV
    run = harness.guarded(store, env=preloaded)
    assert run.status == 0 and "1 2 3 4 5 6" in run.stdout and "allocated at  main" in run.stderr, str(run)


def install(folder, *arguments):
    """Into a fresh virtual environment, which sees the system's pip and pytest."""
    call(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", folder / "venv")
    call(
        folder / "venv/bin/python",
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-cache-dir",
        *arguments,
        cwd=folder,
    )
    return folder / "venv"


def test_the_wheel_guards_a_program_and_fails_a_faulty_test(release, tmp_path):
    (wheel,) = release.parent.glob("gpu_memguard-*-manylinux_2_17_x86_64.whl")
    venv = install(tmp_path, wheel)
    program = harness.program(CASE[0])
    assert_repaired(harness.bare(venv / "bin/memguard", "run", "--log", "log.jsonl", "--", program, CASE[1]))
    asked = call(venv / "bin/python", "-c", "import gpu_memguard; print(gpu_memguard.library_path())")
    assert asked.strip() == str(venv / "lib/libmemguard.so")
    overrun = [harness.program("heap_cases"), "upload_past_new"]
    run = harness.bare(venv / "bin/memguard", "run", "--level=deep", "--log=log.jsonl", "--", *overrun)
    assert run.verdicts == [("out-of-bounds", "refused")], str(run)
    overrun = [harness.program(KERNEL_CASE[0]), KERNEL_CASE[1]]
    run = harness.bare(venv / "bin/memguard", "run", "--level=deep", "--log=log.jsonl", "--", *overrun)
    assert run.verdicts == [("kernel-overrun", "reported")], str(run)
    assert_faulty_tests_fail(venv / "bin/python", tmp_path, "--memguard")


def test_the_release_has_the_patch_for_each_gpu_from_volta_on(release):
    """Each is an ELF image for the machine CUDA. Two layouts of its flags have the GPU's number."""
    image = release.read_bytes()
    starts = [found.start() for found in re.finditer(rb"\x7fELF.{14}\xbe\x00", image, re.DOTALL)]
    assert {image[at + (48 if image[at + 8] < 8 else 49)] for at in starts} >= {
        70,
        75,
        80,
        86,
        89,
        90,
        100,
        120,
    }


def test_the_wheels_command_runs_on_glibc_2_17_with_no_other_library(release, tmp_path):
    loader = harness.cached("glibc217", "*/sysroot/lib64/ld-2.17.so")
    command = shutil.copytree(release.parent / "prefix", tmp_path / "prefix") / "bin/memguard"
    for path in re.findall(
        r"=> (/.*) \(0x", call(loader, "--library-path", loader.parent, "--list", command)
    ):
        assert path.startswith((str(loader.parent), str(tmp_path / "prefix"))), path
    # Run as a command, that loader misses the copy relocations of a PIE. So it is made the interpreter.
    (tmp_path / "ld.so").symlink_to(loader)
    usual = b"/lib64/ld-linux-x86-64.so.2"
    command.write_bytes(command.read_bytes().replace(usual, b"./ld.so".ljust(len(usual), b"\0"), 1))
    harness.guarded("grid", "overrun", folder=tmp_path)
    run = harness.bare(
        command, "report", harness.LOG_NAME, env={"LD_LIBRARY_PATH": str(loader.parent)}, folder=tmp_path
    )
    assert re.search(r"upload_weights +\S*grid.cpp:\d+", run.stdout), str(run)


def test_pip_installs_from_a_git_url(tmp_path):
    """It packs this checkout's build, since another would take minutes."""
    venv = install(tmp_path, f"--config-settings=build-dir={harness.BUILD}", f"git+{harness.ROOT.as_uri()}")
    assert_installation_works(venv)
    assert (
        call(venv / "bin/python", "-c", "import gpu_memguard; print(gpu_memguard.is_guarded())") == "False\n"
    )
