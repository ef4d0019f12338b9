"""The data of a study, opened and checked: what it trains on and what it is scored on."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from analysis.protocols.base import SCORING_REVISION, Protocol
from trainers.data.image_set import ImageSet
from trainers.identifiers import digest


@dataclass(frozen=True, eq=False)
class EvaluationSet:
    images: ImageSet
    protocol: Protocol
    fmr: float

    @cached_property
    def id(self) -> str:
        """Equal for two sets exactly when a model has the same measures on both."""
        groups = self.images.labels.group_names
        return digest(
            SCORING_REVISION, self.images.fingerprint, groups, self.protocol.content(), self.fmr
        )


@dataclass(frozen=True, eq=False)
class StudyData:
    train: ImageSet
    # Identities held out for meta-learners.
    meta: ImageSet | None
    # `validation` first, if there is one, then the test sets.
    evaluation: Mapping[str, EvaluationSet]

    @property
    def synthetic(self) -> bool:
        """Whether any of it is drawn rather than real."""
        return self.train.synthetic or any(s.images.synthetic for s in self.evaluation.values())
