"""The client actors, and the queue of their work. Several runs can share them."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import ray

from raysim.data import Images
from raysim.engine.actor import ClientActor
from raysim.engine.placement import Hardware, Placement
from raysim.training.tasks import Call, Cohort, Task, Workload

RETRIES = 3  # of an actor that dies; errors in a client's code are not retried
ActorLost = ray.exceptions.RayActorError


def cluster_hardware() -> Hardware:
    resources = ray.cluster_resources()
    memory = resources.get("memory", 0) + resources.get("object_store_memory", 0)
    return Hardware(max(1, int(resources.get("CPU", 0))), int(resources.get("GPU", 0)), memory)


@dataclass
class Job:
    run: list[Any]  # references to the dataset and the workload, in the object store
    shared: Any  # likewise
    task: Task
    actor: int = -1
    result: Any = None  # a reference too, once the job has finished
    gathered: tuple[Any, float] | None = None  # what it refers to: the value, and the actor's seconds


class ClientPool:
    """Hands each job to the next free actor. Results never depend on which actor that was."""

    def __init__(self, placement: Placement) -> None:
        self._per_client = placement.per_client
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
        self._running: dict[Any, Job] = {}
        self._data: tuple[Images, Any] | None = None
        # Set while several runs share the pool: plays the others until some jobs have finished.
        self.meanwhile: Callable[[Sequence[Job]], None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for unfinished in self._running:
            ray.cancel(unfinished)  # or Ray would report each as a failure
        for actor in self._actors:
            ray.kill(actor)

    @cached_property
    def description(self) -> list[dict[str, Any]]:
        """What each actor holds. Waits until all have started."""
        return ray.get([actor.describe.remote() for actor in self._actors])

    def team(self, data: Images, workload: Workload) -> "Team":
        if self._data is None or self._data[0] is not data:
            self._data = data, ray.put(data)
        return Team(self, [self._data[1], ray.put(workload)])

    def queue(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if self._per_client and isinstance(job.task, Cohort):
                self._start(job, job.task.clients[0])
            elif isinstance(job.task, Call):
                self._waiting.appendleft(job)  # the driver is waiting for it in the middle of a round
            else:
                self._waiting.append(job)
        self._dispatch()

    def withdraw(self, run: list[Any]) -> None:
        self._waiting = deque(job for job in self._waiting if job.run is not run)

    def wait(self, *batches: Sequence[Job]) -> int:
        """Keep the actors fed until one of these batches has finished, and say which."""
        unfinished = [deque(batch) for batch in batches]
        while True:
            for index, batch in enumerate(unfinished):
                while batch and batch[0].result is not None:
                    batch.popleft()
                if not batch:
                    return index
            (finished,), _ = ray.wait(list(self._running))
            job = self._running.pop(finished)
            job.result = finished
            self._loads[job.actor] -= 1
            self._dispatch()

    def _dispatch(self) -> None:
        while self._waiting:
            actor = self._loads.index(min(self._loads))
            # A second job hides the call's latency, but the last jobs wait for whoever is free first.
            if self._loads[actor] >= (2 if len(self._waiting) >= len(self._actors) else 1):
                return
            self._start(self._waiting.popleft(), actor)

    def _start(self, job: Job, actor: int) -> None:
        job.actor = actor
        self._running[self._actors[actor].work.remote(job.run, job.shared, job.task)] = job
        self._loads[actor] += 1


@dataclass
class Team:
    """The pool as one run sees it."""

    pool: ClientPool
    run: list[Any] = field(repr=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.withdraw(self.run)

    def share(self, value: Any) -> Any:
        """Put something into the object store, once for all jobs that need it."""
        return ray.put(value)

    def submit(self, shared: Any, tasks: Sequence[Task]) -> list[Job]:
        jobs = [Job(self.run, shared, task) for task in tasks]
        self.pool.queue(jobs)
        return jobs

    def gather(self, jobs: Sequence[Job]) -> list[Any]:
        """The jobs' results, in order. Their arrays are read-only views of the object store."""
        if self.pool.meanwhile and any(job.result is None for job in jobs):
            self.pool.meanwhile(jobs)
        self.pool.wait(jobs)
        if new := [job for job in jobs if job.gathered is None]:
            for job, gathered in zip(new, ray.get([job.result for job in new]), strict=True):
                job.gathered = gathered
        return [job.gathered[0] for job in jobs if job.gathered]

    def own_share(self, waited: float, jobs: Sequence[Job]) -> float:
        """How long this run would have waited for gathered jobs with the actors to itself."""
        if not self.pool.meanwhile:
            return waited
        seconds: defaultdict[int, float] = defaultdict(float)
        for job in jobs:
            seconds[job.actor] += job.gathered[1] if job.gathered else 0
        return min(waited, max(seconds.values(), default=0.0))
