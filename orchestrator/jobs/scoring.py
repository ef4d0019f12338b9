"""Turns one model's embeddings into the measures and evidence that its trial still lacks."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial

from analysis.postprocess.cohort import Cohort
from analysis.protocols.base import Embeddings, Fit, ScoredSet, unit_rows
from analysis.results.columns import RAW, VALIDATION
from orchestrator.store.trial_folder import TrialFolder
from trainers.data.image_set import ImageSet
from trainers.data.study_data import StudyData
from trainers.embed import block_scorer
from trainers.worker import Worker


class Scoring:
    """Scores one model on the study's data sets, and skips what its folder already holds."""

    def __init__(
        self,
        data: StudyData,
        folder: TrialFolder,
        epoch: int,
        embeddings_of: Callable[[ImageSet], Embeddings],
        worker: Worker,
        validation_scores: ScoredSet | None,
    ) -> None:
        """`validation_scores` are the raw ones, if training has just computed them."""
        self._validation_scores = validation_scores
        self._data, self._folder, self._epoch = data, folder, epoch
        self._embeddings_of, self._scorer = lru_cache(1)(embeddings_of), block_scorer(worker)
        stored = folder.state().measures.items()
        self._done = {scoring: measures for (at, scoring), measures in stored if at == epoch}

    def measure_rung(self, name: str) -> None:
        """Early stopping only ranks trials, so it needs no intervals and no post-processing."""
        measures = self._score(name, RAW).measure()
        self._folder.write_measures(self._epoch, self._data.scorings[name][RAW], name, measures)

    def assess(self, name: str) -> None:
        """Store the set's measures and evidence, raw and under each post-processing.

        Assess validation first: test sets are also measured at the threshold that it fixes.
        """
        for label, scoring in self._data.scorings[name].items():
            if scoring in self._done and self._has_evidence(scoring):
                continue
            threshold = None
            if name != VALIDATION and VALIDATION in self._data.scorings:
                threshold = self._done[self._data.scorings[VALIDATION][label]]["threshold"]
            self._store(name, scoring, self._score(name, label, threshold))

    def _has_evidence(self, scoring: str) -> bool:
        # SciPy is slow to import, and only a job that ends a trial needs it.
        from analysis.uncertainty.assessment import UNREADABLE, Assessment

        try:
            Assessment.from_bytes(self._folder.read_evidence(self._epoch, scoring))
        except UNREADABLE:
            return False
        return True

    def _store(self, name: str, scoring: str, scored: ScoredSet) -> None:
        found = scored.assess()
        self._done[scoring] = found.result_columns()
        self._folder.write_evidence(self._epoch, scoring, found.to_bytes())
        self._folder.write_measures(self._epoch, scoring, name, self._done[scoring])

    def _score(self, name: str, label: str, threshold: float | None = None) -> ScoredSet:
        own = self._data.evaluation[name]
        # Before the shortcut below, because this call also stores the embeddings.
        embeddings = self._embeddings_of(own.images)
        if (name, label) == (VALIDATION, RAW) and self._validation_scores is not None:
            return self._validation_scores
        fit = self._fit(name, label)
        return own.protocol.score(
            embeddings, own.images.labels, own.fmr, self._scorer, fit, threshold
        )

    def _fit(self, name: str, label: str) -> Fit | None:
        if label == RAW:
            return None
        cross_fitted = name == VALIDATION and self._data.cohort is None
        return partial(
            self._data.postprocess[name][label].rescorer,
            cohort=None if cross_fitted else self._cohort,
            fmr=self._data.fitting_fmr,
        )

    @cached_property
    def _cohort(self) -> Cohort:
        images = self._data.fitting_set
        assert images is not None
        return Cohort(unit_rows(self._embeddings_of(images)), images.labels)
