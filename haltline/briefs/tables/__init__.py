"""Tables other than CSV: workbooks, Parquet files and DataFrames. Their libraries are imported late."""
