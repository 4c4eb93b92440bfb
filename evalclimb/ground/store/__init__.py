"""The Parquet tables of one eval."""
