"""Turns one model's embeddings into the measures and evidence that its trial still lacks."""

from collections.abc import Callable
from functools import cached_property, partial

from analysis.measures.rates import Outcomes, measure
from analysis.measures.scores import Scores
from analysis.postprocess.cohort import Cohort
from analysis.protocols.base import Embeddings, Fit, unit_rows
from analysis.results.columns import RAW, VALIDATION
from orchestrator.store.trial_folder import TrialFolder
from trainers.data.image_set import ImageSet
from trainers.data.study_data import StudyData
from trainers.embed import block_scorer
from trainers.worker import Worker


class Scoring:
    def __init__(
        self,
        data: StudyData,
        folder: TrialFolder,
        epoch: int,
        embeddings_of: Callable[[ImageSet], Embeddings],
        worker: Worker,
        validation_scores: tuple[Scores, Outcomes] | None,
    ) -> None:
        """`validation_scores` are the raw ones, if training has just computed them."""
        self._validation_scores = validation_scores
        self._data, self._folder, self._epoch = data, folder, epoch
        self._embeddings_of, self._scorer = embeddings_of, block_scorer(worker.device)
        stored = folder.state().measures.items()
        self._done = {scoring: measures for (at, scoring), measures in stored if at == epoch}

    def measure_rung(self, name: str) -> None:
        """Early stopping only ranks trials, so it needs no intervals and no post-processing."""
        scored = self._data.evaluation[name]
        scores, outcomes = self._scores(name, self._embeddings_of(scored.images), None, None)
        measures = measure(scores, scored.fmr, outcomes)
        self._folder.write_measures(self._epoch, self._data.scorings[name][RAW], name, measures)

    def assess(self, name: str) -> None:
        """Validation must come first, because it fixes a threshold for the test sets."""
        embeddings = self._embeddings_of(self._data.evaluation[name].images)
        for label, scoring in self._data.scorings[name].items():
            if scoring in self._done:
                continue
            threshold = None
            if name != VALIDATION and VALIDATION in self._data.scorings:
                threshold = self._done[self._data.scorings[VALIDATION][label]]["threshold"]
            self._assess(name, scoring, embeddings, self._fit(name, label), threshold)

    def assess_reference(self, name: str) -> None:
        """Raw, and without validation, whose people it may have been trained on."""
        scored = self._data.evaluation[name]
        self._assess(name, scored.id, self._embeddings_of(scored.images), None, None)

    def _assess(
        self, name: str, scoring: str, embeddings: Embeddings, fit: Fit | None, fixed: float | None
    ) -> None:
        # SciPy is slow to import, and only a job that ends a trial needs it.
        from analysis.uncertainty.assessment import assess

        scored = self._data.evaluation[name]
        scores, outcomes = self._scores(name, embeddings, fit, fixed)
        found = assess(scores, scored.fmr, outcomes, scored.images.labels.identified)
        self._done[scoring] = found.result_columns()
        self._folder.write_evidence(self._epoch, scoring, found.to_bytes())
        self._folder.write_measures(self._epoch, scoring, name, self._done[scoring])

    def _scores(
        self, name: str, embeddings: Embeddings, fit: Fit | None, fixed: float | None
    ) -> tuple[Scores, Outcomes]:
        if name == VALIDATION and fit is None and self._validation_scores is not None:
            return self._validation_scores
        scored = self._data.evaluation[name]
        return scored.protocol.scores(
            embeddings, scored.images.labels, scored.fmr, self._scorer, fit, fixed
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
