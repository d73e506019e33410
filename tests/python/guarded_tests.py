"""Tests for `pytest --memguard` to judge. They reach the driver through ctypes."""

import ctypes
import subprocess
import sys

import pytest

cuda = ctypes.CDLL("libcuda.so.1")


def upload(size):
    """Into an allocation of 64 bytes. Like many programs, it ignores the return code."""
    context, memory = ctypes.c_void_p(), ctypes.c_uint64()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    assert cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(64)) == 0
    cuda.cuMemcpyHtoD_v2(memory, bytes(size), ctypes.c_size_t(size))


def test_correct():
    upload(64)


# The last case's finding is its site's 302nd, which the log only counts.
@pytest.mark.parametrize("times", [1, 300, 0, 1], ids=["first", "many", "none", "folded"])
def test_overruns(times):
    for _ in range(times):
        upload(65)


@pytest.mark.memguard_expected("out-of-bounds")
def test_expected():
    upload(65)


@pytest.mark.memguard_expected("overlap")
def test_expected_another():
    upload(65)


@pytest.mark.memguard_expected
def test_expected_in_vain():
    upload(64)


@pytest.fixture
def faulty_teardown():
    yield
    upload(65)


def test_teardown(faulty_teardown):
    upload(64)


def test_child():
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    upload(65)
