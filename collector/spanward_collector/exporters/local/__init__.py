"""A workspace as a SQLite file in the data folder."""
