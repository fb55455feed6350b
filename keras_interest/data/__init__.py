"""From files to an event log, a split, and batches. Nothing here knows a model."""

import lazy_loader

# Reading needs DuckDB but not Keras, and batches need Keras but not DuckDB.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
