"""The durable record of what each run did."""
