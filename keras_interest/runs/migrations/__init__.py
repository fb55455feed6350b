"""Everything that only the files of an earlier format need."""
