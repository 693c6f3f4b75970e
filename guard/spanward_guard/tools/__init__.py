"""Internal: calls tools, retries what is safe, and undoes what was done."""
