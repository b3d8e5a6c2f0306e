"""A run: its set-up, its state and its rounds."""
