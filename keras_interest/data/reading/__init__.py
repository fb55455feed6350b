"""Reads a log and its tables. Start at `read_log` in `events.py`, which calls each step."""
