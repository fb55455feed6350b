"""Pictures and pages of results."""

from keras_interest.reports.comparison_page import write_comparison_page
from keras_interest.reports.comparison_table import comparison_table
from keras_interest.reports.heat_map import draw_heat_map
from keras_interest.reports.search_page import write_search_page

__all__ = ["comparison_table", "draw_heat_map", "write_comparison_page", "write_search_page"]
