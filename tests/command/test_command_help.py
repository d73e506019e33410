"""Help, `explain`, `doctor`, and what is generated from the tables."""

import re
import subprocess

import harness
import pytest
from command_support import memguard
from harness import tool

SUBCOMMANDS = ["run", "report", "inspect", "metrics", "explain", "doctor"]


def generated(page):
    done = memguard("generate", page)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", ["rules", "options"])
def test_the_committed_pages_are_current(page):
    committed = (harness.ROOT / "docs" / f"{page}.md").read_text()
    assert committed == generated(page), f"run: build/bin/memguard generate {page} > docs/{page}.md"


def test_help_names_each_subcommand_and_hides_the_inner_ones():
    done = memguard("--help")
    assert done.returncode == 0 and re.findall(r"^  (\w+)  +[A-Z]", done.stdout, re.MULTILINE) == SUBCOMMANDS
    assert memguard().returncode == 2
    assert re.fullmatch(r"memguard \d+\.\d+\.\d+\n", memguard("--version").stdout)
    assert "did you mean 'report'" in memguard("repot").stderr
    assert "did you mean 'run -- ./app'" in memguard("./app").stderr


def test_run_has_a_flag_for_each_variable():
    options = re.findall(r"^\| `(MEMGUARD_\w+)` \| `(--[\w-]+)`", generated("options"), re.MULTILINE)
    text = memguard("run", "--help").stdout
    assert len(options) >= 9 and all(variable in text and flag in text for variable, flag in options)
    assert memguard("help", "run").stdout == text


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_each_flag_is_in_the_manual(name):
    manual = (harness.ROOT / "docs" / "command.md").read_text() + generated("options")
    flags = re.findall(r"^  (?:-\w,)?(--[\w-]+)", memguard(name, "--help").stdout, re.MULTILINE)
    assert len(flags) > 1 and [flag for flag in flags if flag not in manual] == []


def test_each_rule_is_explained():
    rules = re.findall(r"^([a-z-]+) \(", memguard("explain").stdout, re.MULTILINE)
    assert rules == re.findall(r"^## (.*)", generated("rules"), re.MULTILINE) and len(rules) >= 19
    for rule in rules:
        text = memguard("explain", rule.upper()).stdout
        assert re.match(
            rf"{rule}\n.+\nCause\n.+\nExample\n.+\nFix\n  To fix the program, \w", text, re.DOTALL
        )
    for typed, meant in {"overlaps": "overlap", "uninitialized_read": "uninitialised-read"}.items():
        done = memguard("explain", typed)
        assert done.returncode == 2 and f"did you mean '{meant}'" in done.stderr


PYTORCH_ADVICE = """
CUDA kernel errors might be asynchronously reported at some other API call.
Compile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."""


@pytest.mark.parametrize(
    ("typed", "title"),
    [
        (["700"], "GPU faults"),
        (["cudaErrorIllegalAddress"], "GPU faults"),
        (
            ["RuntimeError: CUDA error: an illegal memory access was encountered" + PYTORCH_ADVICE],
            "GPU faults",
        ),
        (["710"], "Device-side asserts"),
        (["error", "710"], "Device-side asserts"),
        (["cudaErrorAssert"], "Device-side asserts"),
        (["device-side", "assert"], "Device-side asserts"),
        (["CUDA error: device-side assert triggered" + PYTORCH_ADVICE], "Device-side asserts"),
        (["CUBLAS_STATUS_EXECUTION_FAILED"], "A library's call"),
        (["ncclUnhandledCudaError: Call to CUDA function failed."], "A library's call"),
        (["NaN"], "NaN"),
        (["out", "of", "memory"], "Out of memory"),
        (["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."], "Out of memory"),
    ],
)
def test_what_a_user_has_in_hand_is_explained(typed, title):
    done = memguard("explain", *typed)
    assert done.returncode == 0 and done.stdout.startswith(title), done.stderr


@pytest.mark.parametrize(
    "typed", ["999", "cudaErrorNoDevice", "CUFFT_INVALID_PLAN", "hang", "no kernel image"]
)
def test_an_unknown_error_is_not_taken_for_a_misspelt_rule(typed):
    done = memguard("explain", typed)
    assert done.returncode == 2 and "did you mean" not in done.stderr and "710" in done.stderr


def test_the_man_page_formats_without_warnings():
    command = [tool("groff"), "-man", "-ww", "-Tascii", "-P-cbou"]
    done = subprocess.run(command, input=generated("man"), capture_output=True, text=True)
    assert done.stderr == "" and "--stack-depth FRAMES" in done.stdout and "ipc-orphan" in done.stdout


COMPLETIONS = [
    ("memguard ins", "inspect"),
    ("memguard run --mode st", "strict"),
    ("memguard explain ov", "overlap"),
]


@pytest.mark.parametrize(("typed", "expected"), [*COMPLETIONS, ("memguard report --form", "--format")])
@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completion(shell, typed, expected, tmp_path):
    ask = {
        "bash": f"COMP_WORDS=({typed}); COMP_CWORD={typed.count(' ')}; _memguard; echo ${{COMPREPLY[0]}}",
        "fish": f"complete -C '{typed}'",
    }
    done = subprocess.run(
        [tool(shell), "-c", generated(shell) + ask[shell]],
        env=harness.environment({"HOME": tmp_path}),
        capture_output=True,
        text=True,
    )
    assert done.stdout.split()[0] == expected, done.stderr


@pytest.mark.parametrize(("typed", "expected"), COMPLETIONS)
def test_zsh_completion(typed, expected, tmp_path):
    (tmp_path / "_memguard").write_text(generated("zsh"))
    script = f"""
        zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'fpath=($PWD $fpath); autoload -U compinit; compinit -u -D'
        zpty -w shell 'memguard() {{ print -r "got:${{@[-1]}}:" }}'
        zpty -w shell $'{typed}\\t'
        zpty -r shell seen '*got:[a-z]*:*'; print -r -- $seen; zpty -d shell"""
    done = subprocess.run(
        [tool("zsh"), "-fc", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert f"got:{expected}:" in done.stdout


def verdicts(done):
    return {
        subject: word for word, subject, *_ in (re.split("  +", line) for line in done.stdout.splitlines())
    }


def test_doctor_proves_attachment_with_a_repair(tmp_path):
    done = memguard("doctor", cwd=tmp_path, env={"MEMGUARD_MODE": "report"})
    assert done.returncode == 0, done.stdout
    for subject in ("options", "log", "shared memory", "library", "CUDA driver", "repair"):
        assert verdicts(done)[subject] == "ok"
    assert list(tmp_path.iterdir()) == []
    assert "error cuMemcpy2D_v2 gave CUDA_ERROR_INVALID_VALUE" in memguard("probe").stdout


@pytest.mark.parametrize(
    ("env", "subject"),
    [
        ({"MEMGUARD_MODE": "fixx"}, "options"),
        ({"MEMGUARD_LOG": "/dev/null/log"}, "log"),
        pytest.param({"CUDASIM_FAIL": "cuInit:1:100"}, "repair", marks=pytest.mark.simulator),
        pytest.param({"CUDASIM_FAIL": "cuMemMap:1:2"}, "repair", marks=pytest.mark.simulator),
    ],
)
def test_doctor_names_what_is_wrong(env, subject, tmp_path):
    done = memguard("doctor", cwd=tmp_path, env=env)
    assert (done.returncode, verdicts(done)[subject]) == (1, "FAILED")
