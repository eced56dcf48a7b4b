"""95% bootstrap intervals that stay valid when no group, or every group, has an error."""

import numpy as np

from firemlops.evaluation.settings import UNBOUNDED_METRICS


def compute_interval(
    metric_name: str, value: float, samples: np.ndarray, group_count: int, denominator: float
) -> tuple[float, float]:
    """Return the percentile interval of `samples`, with one pseudo-group added for each bound.

    Resampling cannot produce an outcome that was never observed. So each bound adds a group with
    the extreme outcome, weighted as in the Bayesian bootstrap. With no failures this gives the
    Clopper-Pearson bound over `group_count` groups, or the Poisson bound over `denominator`.
    """
    # The samples are in random order, so evenly spaced quantiles serve as independent draws.
    survival = np.linspace(1, 0, len(samples)).clip(min=np.finfo(float).tiny)
    weights = 1 - survival ** (1 / group_count)  # Beta(1, group_count)
    lower_samples = (1 - weights) * samples
    if metric_name in UNBOUNDED_METRICS:
        upper_samples = samples - np.log(survival) / denominator
    else:
        upper_samples = np.minimum(samples + weights * (1 - samples), 1)
    low, high = np.percentile(lower_samples, 2.5), np.percentile(upper_samples, 97.5)
    return min(float(low), value), max(float(high), value)
