"""Parses a column of text as ids, times, labels or a feature."""
