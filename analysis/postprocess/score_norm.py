"""ScoreNorm: nine normalisations by the scores of a cohort."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from pydantic import field_validator

from analysis.postprocess.base import Needs, PostProcessor
from analysis.postprocess.cohort import Cohort, Floats, rows_by_group
from analysis.postprocess.cross_fit import PairMap
from analysis.postprocess.logistic import balanced_weights, fit_logistic
from analysis.postprocess.pair_sample import sample_pairs
from analysis.protocols.labels import Rows

# Less than this is the rounding of single-precision cosines, as in a collapsed model.
_MIN_SPREAD = 1e-6
# A good model's M5 scores crowd around 0, where its thresholds lie. Beyond this distance from 0
# they are put on a logarithmic scale, so that histograms resolve them.
M5_LINEAR_WIDTH = 1e-4
_CHUNK = 4096


class ScoreNorm(PostProcessor):
    """Standardises scores by those of a cohort, by default within each group.

    Paper: Linghu et al., "Score Normalization for Demographic Fairness in Face Recognition", IJCB
    2024.

        score = (S - mean) / std

    S is the cosine of the pair. M1 to M3 differ in the impostor scores that give the mean and std,
    and M4 and M5 replace the formula. M3 to M5 use the group of the pair's reference image.

    - `M1` (Z-norm), `M2` (T-norm): the reference, or the probe, against the whole cohort. Only
      these two need no group labels at test time.
    - `M1.1`, `M2.1`: the same, against the cohort of that image's group.
    - `M1.2`, `M2.2`: all the group's scored images against its cohort, pooled. The two are equal
      for pairs within a group.
    - `M3`: the group's cohort against itself.
    - `M4`: the log-odds of a logistic regression on the group's cohort scores.
    - `M5`: asinh(10^4 (FNMR - FMR)) at the threshold S, under normal distributions fitted to the
      group's mated and impostor cohort scores.

    Follows the authors' code (AIML-IfI/score-norm-fairness).
    """

    name = "score_norm"

    method: Literal["M1", "M1.1", "M1.2", "M2", "M2.1", "M2.2", "M3", "M4", "M5"] = "M3"
    """Which of the paper's nine normalisations to use."""

    @field_validator("method", mode="before")
    @classmethod
    def _in_any_case(cls, method: Any) -> Any:
        return method.upper() if isinstance(method, str) else method

    @property
    def label(self) -> str:
        return super().label.replace("method=", "")

    @property
    def needs(self) -> Needs:
        return Needs(
            identities=4,
            mated_pairs=2 if self.method in ("M4", "M5") else 0,
            per_group=self.method not in ("M1", "M2"),
        )

    def fit(self, cohort: Cohort, scored: Cohort, fmr: float) -> PairMap:
        if self.method in ("M3", "M4", "M5"):
            return self._from_cohort_pairs(cohort, scored)
        mean, spread = self._against_cohort(cohort, scored)
        by_reference = self.method.startswith("M1")

        def pair_map(scores: Floats, left: Rows, right: Rows) -> Floats:
            rows = left if by_reference else right
            return (scores - mean[rows]) / spread[rows]

        return pair_map

    def _against_cohort(self, cohort: Cohort, scored: Cohort) -> tuple[Floats, Floats]:
        """For each scored image, the mean and standard deviation that normalise it."""
        if self.needs_group_labels:
            group, parts = scored.labels.group, rows_by_group(cohort.labels, scored.labels)
        else:
            group, parts = np.zeros_like(scored.labels.group), [np.arange(len(cohort.unit))]
        mean, variance = np.empty((2, len(scored.unit)))
        for index, others in enumerate(parts):
            rows, count = np.flatnonzero(group == index), len(others)
            mean[rows], variance[rows] = _moments(scored.unit, rows, cohort.unit[others])
            if self.method.endswith(".2") and len(rows):
                variance[rows] = variance[rows].mean() + mean[rows].var()
                mean[rows] = mean[rows].mean()
                count *= len(rows)
            variance[rows] *= count / (count - 1)
        return mean, np.sqrt(variance.clip(min=_MIN_SPREAD**2))

    def _from_cohort_pairs(self, cohort: Cohort, scored: Cohort) -> PairMap:
        from scipy.special import ndtr

        def per_image(statistic: Callable[[Floats, Floats], tuple[float, ...]]) -> Floats:
            parts = rows_by_group(cohort.labels, scored.labels)
            # A set without groups gets the whole cohort, and compares across its groups.
            pairs = (sample_pairs(cohort.take(rows), across_groups=True) for rows in parts)
            table = [statistic(mated.scores, impostor.scores) for mated, impostor in pairs]
            return np.array(table)[scored.labels.group].T

        if self.method == "M3":
            mean, spread = per_image(lambda _, impostor: _normal(impostor))
            return lambda scores, left, _: (scores - mean[left]) / spread[left]
        if self.method == "M4":
            # The log-odds, since probabilities round to 0 and 1.
            slope, intercept = per_image(_platt)
            return lambda scores, left, _: scores * slope[left] + intercept[left]
        mated_mean, mated_spread, mean, spread = per_image(
            lambda mated, impostor: (*_normal(mated), *_normal(impostor))
        )

        def pair_map(scores: Floats, left: Rows, right: Rows) -> Floats:
            # As a difference of two tails, which keeps its precision between the distributions.
            fnmr = ndtr((scores - mated_mean[left]) / mated_spread[left])
            fmr = ndtr((mean[left] - scores) / spread[left])
            return np.arcsinh((fnmr - fmr) / M5_LINEAR_WIDTH)

        return pair_map


def _moments(unit: Floats, rows: Rows, others: Floats) -> tuple[Floats, Floats]:
    """Mean and population variance of each row's cosines with `others`, without forming them."""
    centre = others.mean(axis=0, dtype=np.float64)
    centred = others - centre
    covariance = centred.T @ centred / len(others)
    mean, variance = np.empty((2, len(rows)))
    for start in range(0, len(rows), _CHUNK):
        part = slice(start, start + _CHUNK)
        chunk = unit[rows[part]].astype(np.float64)
        mean[part], variance[part] = chunk @ centre, (chunk @ covariance * chunk).sum(axis=1)
    return mean, variance


def _normal(scores: Floats) -> tuple[float, float]:
    return float(scores.mean()), max(float(scores.std(ddof=1)), _MIN_SPREAD)


def _platt(mated: Floats, impostor: Floats) -> tuple[float, float]:
    scores = np.concatenate([mated, impostor])
    is_mated = np.arange(len(scores)) < len(mated)
    slopes, intercept = fit_logistic(scores[:, None], is_mated, balanced_weights(is_mated), 1.0)
    return float(slopes[0]), intercept
