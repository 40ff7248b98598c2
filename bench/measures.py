"""Time and memory."""

import re
import time
from pathlib import Path

import jax


def timed(function, *arguments):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, time.perf_counter() - start


def peak_gigabytes():
    """The high-water mark of this whole process, compiler included. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
