"""The most that GRAIL reads from a user's files. Past a limit it refuses, with a message that gives it."""

MOST_TABLE_BYTES = 8 * 2**30  # a CSV, TSV, JSON Lines or Parquet table, once unpacked
MOST_DOCUMENT_BYTES = 2**30  # an Excel, Stata, SPSS or JSON table, once unpacked; these are parsed whole
MOST_PACKING = 100  # how many times its size an Excel workbook may unpack to, once past 16 MiB
MOST_SHEET_CELLS = 30_000_000  # in a sheet of an Excel workbook
MOST_TABLE_CELLS = 500_000_000  # rows times columns
MOST_COLUMNS = 20_000  # in a table; a sheet of Excel holds 16,384
MOST_ROW_BYTES = 4 * 2**20  # one row of a CSV or TSV file, or one line of JSON Lines
MOST_CELL_CHARACTERS = 1_000_000  # the text in one cell of a table
MOST_NESTING = 32  # lists and objects inside one another
MOST_SLATE_OPTIONS = 10_000  # the options of one slate
