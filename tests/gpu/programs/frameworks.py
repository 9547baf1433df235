"""`frameworks.py cupy|jax|runtime [LIBCUDART]`: ten pieces of GPU work from one line."""

import ctypes
import sys
import time


def cupy():
    import cupy

    values = cupy.ones(1024)
    for _ in range(10):
        values += 1  # line: cupy
    cupy.cuda.Device().synchronize()


def jax():
    import jax

    double = jax.jit(lambda values: values * 2)
    values = jax.numpy.ones(1024, device=jax.devices("gpu")[0])
    for _ in range(10):
        values = double(values).block_until_ready()  # line: jax


def runtime():
    """Two cycles, with a pause in which CUPTI rests."""
    cudart, memory = ctypes.CDLL(sys.argv[2]), ctypes.c_void_p()
    assert cudart.cudaMalloc(ctypes.byref(memory), ctypes.c_size_t(4096)) == 0
    for _ in range(2):
        cudart.cudaProfilerStart()
        for _ in range(10):
            cudart.cudaMemset(memory, 0, ctypes.c_size_t(4096))  # line: runtime
        cudart.cudaProfilerStop()
        time.sleep(0.5)


{"cupy": cupy, "jax": jax, "runtime": runtime}[sys.argv[1]]()
