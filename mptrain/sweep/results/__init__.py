"""What a sweep records: each job's state, and the tables of results."""
