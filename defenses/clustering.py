"""Grouping a round's points or scores. They are few, so this is scikit-learn's and SciPy's work."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

DENSITY_GRID = 512
GAP_REFERENCES = 10


def k_means(points: Floats, k: int, rng: np.random.Generator, starts: int = 10) -> NDArray[np.int64]:
    """A cluster label for each point. With fewer than k distinct points there are fewer clusters."""
    from sklearn.cluster import KMeans  # a second to import, which most runs never need

    extent = np.abs(points).max()
    points = (points / extent).round(9) if extent else points  # points apart only by rounding coincide
    k = min(k, len(np.unique(points, axis=0)))
    if k == 1:
        return np.zeros(len(points), np.int64)
    return KMeans(k, n_init=starts, random_state=rng.integers(2**31)).fit_predict(points).astype(np.int64)


def offsets_from_centres(points: Floats, labels: NDArray[np.int64]) -> Floats:
    members = labels[:, None] == labels
    return points - members @ points / members.sum(1, keepdims=True)


def gap_cluster_count(points: Floats, most: int, rng: np.random.Generator) -> int:
    """The number of clusters by the gap statistic, against uniform points in the same bounding box.

    Tibshirani, Walther and Hastie's rule: the smallest k with `Gap(k) ≥ Gap(k + 1) − error(k + 1)`.
    """
    most = min(most, len(np.unique(points, axis=0)) - 1)
    references = rng.uniform(points.min(0), points.max(0), (GAP_REFERENCES, *points.shape))

    def log_spread(sample: Floats, k: int) -> float:
        spread = np.square(offsets_from_centres(sample, k_means(sample, k, rng, starts=3))).sum()
        return np.log(max(spread, np.finfo(float).tiny))

    previous = -np.inf
    for k in range(1, most + 1):
        expected = np.array([log_spread(reference, k) for reference in references])
        gap = expected.mean() - log_spread(points, k)
        if previous >= gap - expected.std() * np.sqrt(1 + 1 / GAP_REFERENCES):
            return k - 1
        previous = gap
    return max(most, 1)


def density_valley(scores: Floats) -> float | None:
    """The deepest valley of a Gaussian kernel density with Scott's bandwidth, if there is one."""
    from scipy.signal import find_peaks
    from scipy.stats import gaussian_kde

    # Scores come from float32 sums, so a smaller range is rounding and not structure.
    if len(scores) < 3 or np.ptp(scores) <= 1e-6 * np.abs(scores).max():
        return None
    grid = np.linspace(scores.min(), scores.max(), DENSITY_GRID)
    density = gaussian_kde(scores)(grid)
    valleys, _ = find_peaks(-density)
    return float(grid[valleys[density[valleys].argmin()]]) if len(valleys) else None
