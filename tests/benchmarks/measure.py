"""Stopwatches for the benchmarks."""

import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from statistics import median


def run_as_installed():
    """Have the programs that are started from now on use every core, and keep their compiled modules."""
    for name in ("OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    print(f"{len(os.sched_getaffinity(0))} cores, with a load of {os.getloadavg()[0]:.1f}", flush=True)


def show(what, rows):
    """The median of each column, and its range."""
    figures = []
    for key in rows[0]:
        values = [row[key] for row in rows]
        spread = f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else ""
        figures.append(f"{key} {median(values):.2f}{spread}")
    print(f"{what}: {', '.join(figures)}", flush=True)


def median_s(work, runs):
    def once():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return median(once() for _ in range(runs))


def memory_mb(pid, field="VmHWM"):
    """Read from /proc, as a child's `ru_maxrss` starts at its parent's."""
    (line,) = (line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def command(*words, statuses=(0, 1)):
    """A command's seconds and peak memory in MB."""
    start, peak_mb = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(ValueError, OSError):
                peak_mb = memory_mb(process.pid)
            time.sleep(0.02)
    assert process.returncode in statuses, words
    return time.perf_counter() - start, peak_mb
