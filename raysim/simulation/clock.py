"""Where a round's time and the defense's memory go."""

import os
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from torch.autograd import profiler


class Clock:
    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.lent = 0.0  # seconds within a phase that went to other runs

    @contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.perf_counter() - self.lent
        yield
        self.seconds[phase] += time.perf_counter() - self.lent - started


@contextmanager
def traced_memory(record: dict[str, int], key: str) -> Iterator[None]:
    """Record the most bytes that the block's tensors held at once, on any device, plus the same for its arrays."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports each start and stop
    tracemalloc.start()
    try:
        with profiler.profile(profile_memory=True) as trace:
            yield
            _, arrays = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    events = sorted((e.start_ns(), e.nbytes()) for e in trace.kineto_results.events() if e.name() == "[memory]")
    record[key] = arrays + max(accumulate((size for _, size in events), initial=0))
