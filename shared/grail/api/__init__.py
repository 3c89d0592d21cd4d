"""Everything that the command line does, as functions that take paths or DataFrames."""
