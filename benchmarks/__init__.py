"""Timings of raysim beside its peers. They use only the public API."""
