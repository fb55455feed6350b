"""Keras 3 layers and models that rank items from a user's behaviour history."""

import sys
from pathlib import Path

import lazy_loader

# The public names are listed in `__init__.pyi`, and imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("interop")  # It needs an extra, and changes what `tf.keras` is.

# Importing the package registers its classes, so that Keras can load a saved model. The command
# line is the exception: it must choose the backend before Keras is imported.
if not (sys.argv and Path(sys.argv[0]).stem == "keras-interest"):
    try:
        from keras_interest import layers, losses, metrics, models, optimizers, signals  # noqa: F401
        from keras_interest.runs.migrations import models as _earlier_layers  # noqa: F401
    except ModuleNotFoundError as error:
        # A client needs neither. Whatever does will raise this again.
        if (error.name or "").partition(".")[0] not in ("keras", "tensorflow"):
            raise
