"""One run of an agent: its records, its tally, its verdict and what each destination is owed."""
