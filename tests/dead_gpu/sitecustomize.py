"""With this folder on PYTHONPATH, the first worker to start has a CUDA context that is dead for good."""

import os
import sys
from pathlib import Path

is_worker = any(word.endswith("worker") for word in sys.orig_argv)
if is_worker and not (marker := Path(os.environ["DEAD_GPU_MARKER"])).exists():
    from pulmonode.models.pipeline import Pipeline

    def fail(*_, **__):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    marker.touch()
    Pipeline.nodules = fail
