"""Sets the backends' memory options, for processes in which this package trains or scores."""

import gc
import os

_MEMORY_OPTIONS = {
    # By default the first process to use a GPU reserves nearly all its memory, which leaves none
    # for a search's trials, its other workers, or another command.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # On a CPU without oneDNN, TensorFlow would ask the system anew for each large tensor, which
    # can double a step's time. Without the limit, the pool that it uses instead would end at 64 GB.
    "TF_CPU_ALLOCATOR_USE_BFC": "true",
    "TF_CPU_BFC_MEM_LIMIT_IN_MB": str(2**24),
}


def set_memory_options() -> None:
    """Set each option that the user hasn't. A backend reads them when its first operation runs."""
    for name, value in _MEMORY_OPTIONS.items():
        os.environ.setdefault(name, value)


def spare_the_collector() -> None:
    """Have Python's garbage collector run seldom, and never over the objects that exist by now.

    Importing and tracing make millions of objects that live on. This is for our own processes.
    """
    gc.freeze()
    gc.set_threshold(200_000)
