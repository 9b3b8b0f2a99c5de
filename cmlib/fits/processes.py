"""The processes that we start: kernels, helpers and GPU workers."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

PARENT = "CMLIB_PARENT"  # the id of the process that a worker must not outlive

# Idle threads must not spin on a core that another process needs, and glibc must not hand each
# step's tensors back to the system only to ask for them again.
TUNING = {
    "GOMP_SPINCOUNT": "3000",
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**27),
}


def serve(parent: int) -> None:
    """Leave Ctrl-C to the process with this id, and end when it does, even if it is killed."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
