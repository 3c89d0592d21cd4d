"""Reading each kind of file into cells of text, with the row numbers that the user sees."""
