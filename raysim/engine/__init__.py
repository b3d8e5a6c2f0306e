"""Client actors on Ray. No other part of raysim imports Ray."""

from raysim.engine.local import local_ray, quiet_environment, usable_cores

__all__ = ["local_ray", "quiet_environment", "usable_cores"]
