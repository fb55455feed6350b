"""How large the parts of a table may be. Reading stops as soon as one is found to be larger."""

# Of delimited text, in bytes. DuckDB's own limit on a JSON record is 16 MB.
MAX_LINE = 2_000_000
MAX_COLUMNS = 5_000
# In one cell that holds a list or a vector.
MAX_FIELD_VALUES = 20_000
# Distinct positions.
MAX_SLOTS = 1_000

# Past this share, unreadable rows mean a misread file rather than a few bad lines.
MAX_UNREADABLE = 0.05
