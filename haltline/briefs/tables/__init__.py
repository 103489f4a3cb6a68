"""Data files and DataFrames become items here. The library for Parquet is imported late."""
