"""Reading CSV, TSV and xlsx files as lists of rows."""
