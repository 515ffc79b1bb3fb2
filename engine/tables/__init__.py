"""Read CSV files and workbooks as lists of rows."""
