"""Grids of runs on one Ray, and their tables."""
