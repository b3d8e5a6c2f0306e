"""The actor that stands for one client, or hosts several."""

import ctypes
import os
import platform
from typing import Any

import ray
import torch

from raysim.engine.local import USER_HOME
from raysim.training.host import Host, Workload

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class ClientActor:
    """Holds nothing that it cannot rebuild from the object store, so a restarted actor just carries on."""

    def __init__(self, threads: int) -> None:
        self._gpus = ray.get_gpu_ids()
        self._device = torch.device("cuda" if self._gpus and torch.cuda.is_available() else "cpu")
        self._loaded: tuple[Any, Host] | None = None
        if USER_HOME in os.environ:
            os.environ["HOME"] = os.environ[USER_HOME]
        torch.set_num_threads(threads)
        # cuDNN's defaults would round to TF32, and pick algorithms whose sums vary from run to run.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.deterministic = True
        _keep_freed_memory()

    def describe(self) -> dict[str, Any]:
        held = ray.get_runtime_context().get_assigned_resources()
        card = torch.cuda.get_device_name() if self._device.type == "cuda" else "cpu"
        return {
            "pid": os.getpid(),
            "device": card,
            "gpu_ids": list(map(str, self._gpus)),
            "gpus": held.get("GPU", 0),
        }

    def work(self, workload: "list[ray.ObjectRef[Workload]]", weights: Any, task: Any) -> Any:
        """`workload` comes in a list, so that Ray leaves it in the store unless it is new to this actor."""
        if self._loaded is None or self._loaded[0] != workload[0].binary():
            self._loaded = workload[0].binary(), Host(ray.get(workload[0]), self._device)
        return self._loaded[1].perform(task, weights)


def _keep_freed_memory() -> None:
    """glibc hands large freed blocks back to the kernel, and then faults them in again on every step."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)  # the most that every glibc accepts
        mallopt(M_TRIM_THRESHOLD, 2**30)
