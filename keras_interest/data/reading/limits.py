"""Limits on the size of a table's parts. Reading stops as soon as one is exceeded."""

# The bytes in a line of delimited text. DuckDB's own limit on a JSON record is 16 MB.
MAX_LINE = 2_000_000
MAX_COLUMNS = 5_000
# The values in one cell that holds a list or a vector.
MAX_FIELD_VALUES = 20_000
# The distinct values of a position column.
MAX_SLOTS = 1_000

# Past this share, unreadable rows mean a misread file rather than a few bad lines.
MAX_UNREADABLE = 0.05
