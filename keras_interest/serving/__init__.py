"""Exports models for TF Serving, and sends them requests."""

import lazy_loader

# Exporting from JAX or PyTorch leaves TensorFlow to another process.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
