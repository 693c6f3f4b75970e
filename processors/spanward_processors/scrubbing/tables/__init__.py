"""Takes a table's headings for the keys of its columns. Each kind of table has a reader, and `columns` judges them."""
