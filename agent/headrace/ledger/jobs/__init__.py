"""What is done with a table: each job chooses a range, and what to do with its differences."""
