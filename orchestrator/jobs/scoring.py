"""Turns one model's embeddings into the measures and evidence that its trial still lacks."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import chain

from analysis.measures.metrics import Measures
from analysis.postprocess.cohort import Cohort
from analysis.protocols.base import Embeddings, ScoredSet, unit_rows
from analysis.results.columns import RAW, VALIDATION
from orchestrator.store.trial_folder import TrialFolder
from trainers.data.image_set import ImageSet
from trainers.data.study_data import StudyData
from trainers.device_scores import block_scorer
from trainers.ranks import Ranks
from trainers.worker import Worker

# What is stored of one scoring: its label, its measures and its evidence.
_Result = tuple[str, Measures, bytes]


class Scoring:
    """Scores one model on the study's data sets, and skips what its folder already holds.

    All ranks call it, and only the first reads and writes the folder. They share the blocks of a
    set's raw scores. Each post-processing goes to one rank whole, because two machines' fits may
    round differently, and one threshold must not meet the scores of two fits.
    """

    def __init__(
        self,
        data: StudyData,
        folder: TrialFolder,
        epoch: int,
        embeddings_of: Callable[[ImageSet], Embeddings],
        worker: Worker,
        ranks: Ranks,
        validation_scores: ScoredSet | None,
    ) -> None:
        """`validation_scores` are the raw ones, if training has just computed them."""
        self._validation_scores, self._ranks = validation_scores, ranks
        self._data, self._folder, self._epoch = data, folder, epoch
        self._embeddings_of, self._scorer = embeddings_of, block_scorer(worker)
        stored = folder.state().measures.items() if ranks.is_first else ()
        self._done = {scoring: measures for (at, scoring), measures in stored if at == epoch}

    def measure_rung(self, name: str) -> None:
        """Early stopping only ranks trials, so it needs no intervals and no post-processing."""
        embeddings = self._embeddings_of(self._data.evaluation[name].images)
        if scored := self._raw(name, embeddings, None):
            scoring = self._data.scorings[name][RAW]
            self._folder.write_measures(self._epoch, scoring, name, scored.measure())

    def assess(self, name: str) -> None:
        """Store the set's measures and evidence, raw and under each post-processing.

        Assess validation first: test sets are also measured at the threshold that it fixes.
        """
        ranks, own = self._ranks, self._data.evaluation[name]
        if not (thresholds := ranks.from_first(self._lacking(name) if ranks.is_first else {})):
            return
        embeddings = self._embeddings_of(own.images)
        if RAW in thresholds and (scored := self._raw(name, embeddings, thresholds[RAW])):
            self._store(name, *_assessed(RAW, scored))
        # Its tail can take gigabytes.
        scored = None
        if not (labels := [label for label in thresholds if label != RAW]):
            return
        cohort = None if name == VALIDATION and self._data.cohort is None else self._cohort

        def post_processed(label: str) -> _Result:
            method, fmr = self._data.postprocess[name][label], self._data.fitting_fmr
            fit = partial(method.rescorer, cohort=cohort, fmr=fmr)
            scored = own.protocol.score(
                embeddings, own.images.labels, own.fmr, self._scorer, fit, thresholds[label]
            )
            return _assessed(label, scored)

        for start in range(0, len(labels), ranks.count):
            # From the last rank down, since the first also assesses the raw scores.
            index = start + ranks.count - 1 - ranks.rank
            result = post_processed(labels[index]) if index < len(labels) else None
            for each in chain([result], ranks.collect(result)):
                if each and ranks.is_first:
                    self._store(name, *each)

    def _lacking(self, name: str) -> dict[str, float | None]:
        """The labels that are still to be scored, each with the threshold that validation fixed."""
        scorings = self._data.scorings
        fixing = scorings.get(VALIDATION) if name != VALIDATION else None
        return {
            label: self._done[fixing[label]]["threshold"] if fixing else None
            for label, scoring in scorings[name].items()
            if scoring not in self._done or not self._has_evidence(scoring)
        }

    def _has_evidence(self, scoring: str) -> bool:
        # SciPy is slow to import, and only a job that ends a trial needs it.
        from analysis.uncertainty.assessment import UNREADABLE, Assessment

        try:
            Assessment.from_bytes(self._folder.read_evidence(self._epoch, scoring))
        except UNREADABLE:
            return False
        return True

    def _store(self, name: str, label: str, measures: Measures, evidence: bytes) -> None:
        scoring = self._data.scorings[name][label]
        self._done[scoring] = measures
        self._folder.write_evidence(self._epoch, scoring, evidence)
        self._folder.write_measures(self._epoch, scoring, name, measures)

    def _raw(self, name: str, embeddings: Embeddings, threshold: float | None) -> ScoredSet | None:
        """None on all ranks but the first."""
        if name == VALIDATION and self._ranks.from_first(self._validation_scores is not None):
            return self._validation_scores
        own = self._data.evaluation[name]
        return own.protocol.score_together(
            self._ranks, embeddings, own.images.labels, own.fmr, self._scorer, threshold
        )

    @cached_property
    def _cohort(self) -> Cohort:
        images = self._data.fitting_set
        assert images is not None
        return Cohort(unit_rows(self._embeddings_of(images)), images.labels)


def _assessed(label: str, scored: ScoredSet) -> _Result:
    found = scored.assess()
    return label, found.result_columns(), found.to_bytes()
