"""The thread pool and the GIL."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qloom

SCHEME = "bits=4,block=32"


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(3).standard_normal((512, 1024), dtype=np.float32)


@pytest.mark.parametrize("scheme", [SCHEME, "bits=8"])
def test_any_number_of_threads_from_any_number_of_callers(large, scheme):
    def run(threads):
        q = qloom.quantize(large, scheme, threads=threads)
        return q.to_bytes() + q.dequantize(threads=threads).tobytes()

    with ThreadPoolExecutor(3) as callers:
        assert set(callers.map(run, [None, 2, 3, 1000] * 2)) == {run(1)}


def test_other_python_threads_run_during_a_call(large):
    """With no forced switches, only releasing the GIL lets the other thread see `inside`."""
    q = qloom.quantize(large, SCHEME)
    inside, seen, done = False, threading.Event(), threading.Event()

    def watch():
        while not done.wait(0.0001):
            if inside:
                seen.set()

    watcher = threading.Thread(target=watch)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        watcher.start()
        inside = True
        for _ in range(5000):
            qloom.quantize(large, SCHEME, out=q, threads=1)
            if seen.is_set():
                break
    finally:
        inside = False
        done.set()
        sys.setswitchinterval(interval)
        watcher.join()
    assert seen.is_set()


def test_a_forked_child_can_use_threads(run_python):
    script = """
import os, numpy, qloom
x = numpy.arange(1 << 19, dtype="f4").reshape(512, -1) / 16
expected = qloom.quantize(x, "ggml.q4_0", threads=4).to_bytes()
if os.fork() == 0:
    os._exit(7 if qloom.quantize(x, "ggml.q4_0", threads=4).to_bytes() == expected else 1)
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_python(script) == "7"
