"""Reads a log and its tables: `files`, then `roles` and `values`, then `rows`."""
