"""Loads files and DataFrames into DuckDB, as columns of text."""
