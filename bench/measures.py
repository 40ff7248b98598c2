"""What the benchmarks share: time, memory, and their one argument."""

import argparse
import re
import time
from pathlib import Path

import jax


def teachers_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("teachers", type=Path, help="the folder of .npz files")
    return parser.parse_args().teachers


def timed(function, *arguments):
    start = time.perf_counter()
    result = jax.block_until_ready(function(*arguments))
    return result, time.perf_counter() - start


def peak_gigabytes():
    """The high-water mark of this whole process, compiler included. Linux only."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
