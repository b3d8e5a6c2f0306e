"""What raysim changes within Ray while that starts. Ray has no options for it, and so its release is pinned."""

import time
from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray._private import parameter, ray_constants, services, utils

RAYLET_SECONDS = 30


@contextmanager
def private_and_lean() -> Iterator[None]:
    """On loopback, and without the dashboard's process and the autoscaler's, which cost a second or two."""
    with (
        overridden(vars(ray_constants), {"ENABLE_RAY_CLUSTER": False}),  # read from the environment on import
        without_uv(),
        # Where the extra for clusters is installed, Ray's agents would spend seconds loading a dashboard's parts.
        overridden(vars(utils), {"get_dashboard_dependency_error": lambda: ImportError("there is no dashboard")}),
        overridden(vars(parameter), {"RayParams": partial(parameter.RayParams, no_monitor=True)}),
        overridden(vars(services), {"start_api_server": lambda *_, **__: (None, None), "get_node": _node_once_up}),
    ):
        yield


@contextmanager
def without_uv() -> Iterator[None]:
    """Under `uv run`, Ray would copy the working folder and build an environment for its workers."""
    with overridden(vars(ray_constants), {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False}):
        yield


def forget_token() -> None:
    """Ray caches its token for the life of the process, and each private Ray has a new one."""
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()  # type: ignore[attr-defined]


def _node_once_up(address: str, node: str, get_node: Any = services.get_node) -> Any:
    """Ray itself looks only once a second."""
    client, deadline = ray._raylet.GcsClient(address), time.monotonic() + RAYLET_SECONDS  # type: ignore[attr-defined]
    while not client.get_all_node_info() and time.monotonic() < deadline:
        time.sleep(0.02)
    return get_node(address, node)


@contextmanager
def overridden(settings: MutableMapping[str, Any], values: Mapping[str, Any]) -> Iterator[None]:
    before = {key: settings[key] for key in values if key in settings}
    settings.update(values)
    try:
        yield
    finally:
        for key in values.keys() - before.keys():
            del settings[key]
        settings.update(before)
