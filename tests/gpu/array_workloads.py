"""CuPy, JAX and Numba workloads. `python array_workloads.py NAME...` prints NAME=digest for each."""

import hashlib
import sys

import numpy as np

# Whole numbers, so that no order of summing changes a result.
MATRIX = np.random.default_rng(0).integers(0, 9, (256, 256)).astype(np.float32)


def with_cupy():
    import cupy

    matrix = cupy.asarray(MATRIX)
    results = [(matrix * 2 + 1).get(), matrix.copy()[3:90, 5:60].get()]

    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        copy = cupy.zeros_like(matrix)
        stream.begin_capture()
        copy.data.copy_from_device_async(matrix.data, matrix.nbytes, stream)
        stream.end_capture().launch(stream)
        stream.synchronize()
        results.append(copy.get())

    corner = np.zeros((10, 20), np.float32)
    cupy.cuda.runtime.memcpy2D(
        corner.ctypes.data, 80, matrix.data.ptr, 1024, 80, 10, cupy.cuda.runtime.memcpyDeviceToHost
    )
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        results += [corner, cupy.asarray(MATRIX[0]).get()]
    with cupy.cuda.using_allocator(cupy.cuda.malloc_async):
        results.append(cupy.asarray(MATRIX).get())
    other = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    for _ in range(4):
        with stream:
            product = matrix @ matrix
        other.wait_event(stream.record())
        with other:
            results.append((product % 7).get())
    cupy.get_default_memory_pool().free_all_blocks()
    return results


def with_jax():
    import jax

    matrix = jax.device_put(MATRIX, jax.devices("gpu")[0])
    step = jax.jit(lambda x: (x * 2 + x.T) % 7)
    return [np.asarray(step(step(matrix))), np.asarray(matrix[3:90].sum(axis=0))]


def with_numba():
    # numba-cuda's compiler still names this alias, which NumPy 2.5 removed.
    vars(np).setdefault("row_stack", lambda arrays: np.vstack(arrays))
    from numba import cuda

    @cuda.jit
    def double(values):
        i = cuda.grid(1)
        if i < values.size:
            values[i] *= 2

    stream = cuda.stream()
    values = cuda.to_device(MATRIX.ravel(), stream=stream)
    double[256, 256, stream](values)
    pinned = cuda.pinned_array(values.shape, np.float32)
    values.copy_to_host(pinned, stream=stream)
    stream.synchronize()
    registered = MATRIX.ravel().copy()
    with cuda.pinned(registered):
        second = cuda.to_device(registered)
    second[:1000].copy_to_device(values[1000:2000])
    return [np.array(pinned), second.copy_to_host()]


def cupy_overrun():
    """A fault on purpose: CuPy's own allocator would hide it inside a larger block."""
    import cupy

    runtime = cupy.cuda.runtime
    small = runtime.malloc(256)
    try:
        runtime.memcpy(small, MATRIX.ctypes.data, 16384, runtime.memcpyHostToDevice)
    except runtime.CUDARuntimeError as error:
        print(f"status={error.status}")
    return []


def cupy_kernel_overrun():
    import cupy

    values = cupy.zeros(1000, cupy.float32)
    longer = cupy.lib.stride_tricks.as_strided(values, (1001,), (4,))
    longer += 1  # overruns
    return [values.get()]


def torch_kernel_overrun():
    import torch

    values = torch.zeros(1000, device="cuda")
    interface = {**values.__cuda_array_interface__, "shape": (1001,)}
    longer = torch.as_tensor(type("View", (), {"__cuda_array_interface__": interface})(), device="cuda")
    longer.fill_(1)  # overruns
    return [values.cpu().numpy()]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        data = b"".join(result.tobytes() for result in globals()[name]())
        print(f"{name}=sha{hashlib.sha256(data).hexdigest()}", flush=True)
