from .exporting import export as export
from .saved_ranker import SavedRanker as SavedRanker
