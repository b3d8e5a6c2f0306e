"""How many actors to start, what each of them holds, and how many clients it trains at once."""

from dataclasses import dataclass
from math import ceil, floor

from raysim.config import Config
from raysim.config.schema import SMALLEST_SHARE
from raysim.defenses import SettingError

ACTORS_PER_GPU = 4
ACTOR_BYTES = 300e6
# Floats that a cohort may work on in one step: a CPU's share of cache, and a gigabyte of a GPU.
CPU_COHORT_FLOATS = 2**23
GPU_COHORT_FLOATS = 2**28


@dataclass(frozen=True)
class Hardware:
    cores: int
    gpus: int
    memory: float


@dataclass(frozen=True)
class Placement:
    actors: int
    cores_per_actor: float
    gpus_per_actor: float
    cohort: int
    threads: int
    per_client: bool


def place(config: Config, hardware: Hardware, client_floats: int | None, runs: int = 1) -> Placement:
    """Resolve `config.engine`. `client_floats` is a client's working set; None if the model is not fusable.

    Cohort and threads affect rounding, so they follow from the hardware and never from the number of actors.
    `runs` is how many such runs share the actors.
    """
    engine, drawn = config.engine, min(config.round_size, config.clients.count)
    gpus = 0 if engine.gpus_per_actor == 0 else hardware.gpus
    slots = max(gpus, min(hardware.cores, gpus * ACTORS_PER_GPU)) if gpus else hardware.cores

    if client_floats is None or engine.actors == "per-client":
        cohort = 1
    elif engine.cohort == "auto":
        most = max(1, (GPU_COHORT_FLOATS if gpus else CPU_COHORT_FLOATS) // client_floats)
        waves = ceil(drawn / (slots * most))
        cohort = ceil(drawn / (slots * waves))
    else:
        cohort = engine.cohort
    busy = min(slots, ceil(drawn / cohort))
    threads = (1 if gpus else hardware.cores // busy) if engine.threads == "auto" else engine.threads

    if engine.actors == "per-client":
        actors = config.clients.count
    elif engine.actors == "auto":
        actors = max(1, min(busy * runs, _room(engine.gpus_per_actor, gpus) or hardware.cores // threads))
    else:
        actors = engine.actors
    if actors * ACTOR_BYTES > hardware.memory:
        problem = (
            f"{actors} actors need about {actors * ACTOR_BYTES / 1e9:.0f} GB, and Ray has {hardware.memory / 1e9:.0f}"
        )
        raise SettingError("engine.actors", f"{problem}; use fewer, and each hosts several clients")
    # An actor keeps its cores for life, so more actors than cores must each ask for a fraction.
    cores = min(threads, hardware.cores // actors) or _even_share(actors, hardware.cores)
    share = _gpu_share(engine.gpus_per_actor, actors, gpus)
    return Placement(actors, cores, share, cohort, threads, engine.actors == "per-client")


def _gpu_share(wanted: float | str, actors: int, gpus: int) -> float:
    if isinstance(wanted, str):
        return _even_share(actors, gpus) if gpus else 0
    if wanted and _room(wanted, gpus) < actors:
        problem = f"{actors} actors with {wanted} each do not fit on the {gpus} GPUs that Ray has"
        raise SettingError("engine.gpus_per_actor", problem)
    return wanted


def _room(share: float | str, gpus: int) -> int:
    """How many actors the GPUs can take."""
    if isinstance(share, str):
        return gpus * ACTORS_PER_GPU
    return gpus * floor(1 / share + 1e-9) if share else 0


def _even_share(actors: int, units: int) -> float:
    """Ray fills one card before the next, so only the largest share that fits spreads the actors."""
    return round(floor(1 / ceil(actors / units) / SMALLEST_SHARE + 1e-6) * SMALLEST_SHARE, 4)
