"""The client actors of a run, and the queue of their work."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import ray

from raysim.engine.actor import ClientActor
from raysim.engine.placement import Hardware, Placement
from raysim.training.host import Cohort, Task, Workload

RETRIES = 3  # of an actor that dies; errors in a client's code are not retried


def cluster_hardware() -> Hardware:
    resources = ray.cluster_resources()
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Hardware(max(1, int(resources.get("CPU", 0))), int(resources.get("GPU", 0)), memory)


@dataclass
class Job:
    weights: Any  # a reference into the object store
    task: Task
    result: Any = None  # likewise, once the job has finished


class ClientPool:
    """Hands each job to the next free actor. Results never depend on which actor that was."""

    def __init__(self, placement: Placement, workload: Workload) -> None:
        self._per_client = placement.per_client
        self._workload = [ray.put(workload)]
        options = ray.remote(ClientActor).options(
            num_cpus=placement.cores_per_actor,
            num_gpus=placement.gpus_per_actor,
            max_restarts=RETRIES,
            max_task_retries=RETRIES,
            enable_task_events=False,
        )
        self._actors: list[Any] = [options.remote(placement.threads) for _ in range(placement.actors)]
        self._loads = [0] * placement.actors
        self._waiting: deque[Job] = deque()
        self._running: dict[Any, tuple[Job, int]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for unfinished in self._running:
            ray.cancel(unfinished)  # or Ray would report each as a failure
        for actor in self._actors:
            ray.kill(actor)

    def describe(self) -> list[dict[str, Any]]:
        """What each actor holds. Waits until all have started."""
        return ray.get([actor.describe.remote() for actor in self._actors])

    def share(self, weights: Any) -> Any:
        """Put the global weights into the object store, once for all jobs that need them."""
        return ray.put(weights)

    def submit(self, weights: Any, tasks: Sequence[Task]) -> list[Job]:
        jobs = [Job(weights, task) for task in tasks]
        for job in jobs:
            if self._per_client and isinstance(job.task, Cohort):
                self._start(job, job.task.clients[0])
            else:
                self._waiting.append(job)
        self._dispatch()
        return jobs

    def gather(self, jobs: Sequence[Job]) -> list[Any]:
        """The jobs' results, in order. Their arrays are read-only views of the object store."""
        for job in jobs:
            while job.result is None:
                (finished,), _ = ray.wait(list(self._running))
                done, actor = self._running.pop(finished)
                done.result = finished
                self._loads[actor] -= 1
                self._dispatch()
        return ray.get([job.result for job in jobs])

    def _dispatch(self) -> None:
        while self._waiting:
            actor = self._loads.index(min(self._loads))
            # A second job hides the call's latency, but the last jobs wait for whoever is free first.
            if self._loads[actor] >= (2 if len(self._waiting) >= len(self._actors) else 1):
                return
            self._start(self._waiting.popleft(), actor)

    def _start(self, job: Job, actor: int) -> None:
        self._running[self._actors[actor].work.remote(self._workload, job.weights, job.task)] = job, actor
        self._loads[actor] += 1
