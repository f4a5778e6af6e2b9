"""With this folder on PYTHONPATH, a file makes a worker's next analysis go wrong. It holds "gpu" or "kill"."""

import os
import signal
import sys
import traceback
from contextlib import suppress
from pathlib import Path

if any(word.endswith("worker") for word in sys.orig_argv):
    from pulmonode.models.pipeline import Pipeline

    find_nodules, fault_file, faults = Pipeline.nodules, Path(os.environ["WORKER_FAULT_FILE"]), set()

    def nodules(*arguments, **options):
        if fault_file.exists() and any(frame.name == "take_turn" for frame in traceback.extract_stack()):
            raise RuntimeError("the fault is meant for the job, so the analysis must not be done ahead of it")
        with suppress(FileNotFoundError):
            faults.add(fault_file.read_text())
            fault_file.unlink()
        if "kill" in faults:
            os.kill(os.getpid(), signal.SIGKILL)
        if "gpu" in faults:  # For as long as the process lives.
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return find_nodules(*arguments, **options)

    Pipeline.nodules = nodules
