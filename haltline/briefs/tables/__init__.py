"""Data files and DataFrames become items here. The libraries for workbooks and Parquet are imported late."""
