"""Keras 3 layers and models that rank items from a user's behaviour history."""

import os
import sys
from pathlib import Path

import lazy_loader

# The public names are listed in `__init__.pyi`, and imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("interop")  # It needs an extra, and changes what `tf.keras` is.

# By default the first process to use a GPU reserves nearly all its memory, and starves a search's
# trials, its other workers, and any other command.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# On a CPU, TensorFlow would ask the system anew for each large tensor, which takes most of a step.
# It reads these when its first op runs. Without the second, its pool would end at 64 GB.
os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
os.environ.setdefault("TF_CPU_BFC_MEM_LIMIT_IN_MB", str(2**24))

# Importing the package registers its classes, so that Keras can load a saved model. The command
# line is the exception: it must choose the backend before Keras is imported.
if not (sys.argv and Path(sys.argv[0]).stem == "keras-interest"):
    try:
        from keras_interest import layers, losses, metrics, models, optimizers  # noqa: F401
    except ModuleNotFoundError as error:
        # A client needs neither. Whatever does will raise this again.
        if (error.name or "").partition(".")[0] not in ("keras", "tensorflow"):
            raise
