"""What a run records, and the folder that holds it."""
