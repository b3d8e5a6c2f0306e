"""Client actors on Ray. No other part of raysim imports Ray."""
