"""Files and DataFrames as labels and numbers. The entry point is `reading.read_table`."""
