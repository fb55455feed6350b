"""Pictures and pages of results."""

from keras_interest.reports.heat_map import draw_heat_map

__all__ = ["draw_heat_map"]
