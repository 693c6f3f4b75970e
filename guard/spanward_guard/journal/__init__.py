"""Internal: the durable record of what each run did."""
