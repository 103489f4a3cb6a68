"""The items of data files and DataFrames. The libraries for workbooks and Parquet are imported late."""
