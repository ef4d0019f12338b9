"""Finds what in a study's data would make its results wrong or meaningless."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from analysis.errors import InputError, name_some
from analysis.metrics import ENOUGH_FALSE_MATCHES, format_rate
from analysis.results import VALIDATION
from trainers.data.study_data import EvaluationSet, StudyData


def check_data(data: StudyData, refuse_shared: bool) -> list[str]:
    """Refuse data that cannot be used, and return warnings about the rest."""
    if len(data.train.labels.identity_names) < 2:
        raise InputError(
            "the training data has only one identity. Expected <group>/<identity>/<image> folders."
        )
    warnings = list(_shared_identities(data))
    if warnings and refuse_shared:
        raise InputError(
            f"{warnings[0]} If they are different people, set `data.shared_identities: warn`."
        )
    for name, evaluation in data.evaluation.items():
        # RFW itself has such names, and they leak nothing into training.
        if twice := _repeated(evaluation.images.labels.identity_names):
            warnings.append(f"{name} lists identities under two groups: {name_some(twice)}.")
        warnings += _thin_pairs(name, evaluation)
    if VALIDATION in data.evaluation:
        held_out = data.evaluation[VALIDATION].images.labels.group_names
        groups = data.train.labels.group_names
        absent = [group for group in groups if group not in held_out]
        # With no name in common, validation is another data set with groups of its own.
        if 0 < len(absent) < len(groups):
            warnings.append(
                f"validation has no identities of {name_some(absent)}, so it misses their errors."
            )
    return warnings


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def _shared_identities(data: StudyData) -> Iterator[str]:
    # With the parts split from it, so that the split's seed cannot decide what is refused.
    held_out = [data.meta, *(evaluation.images for evaluation in data.evaluation.values())]
    names = [
        name
        for part in (data.train, *held_out)
        if part is not None and part.source is data.train.source
        for name in part.labels.identity_names
    ]
    if twice := _repeated(names):
        yield f"train lists identities under two groups: {name_some(twice)}."
    steering = [("train", data.train)]
    if data.meta is not None:
        steering.append(("meta", data.meta))
    scored = [(name, evaluation.images) for name, evaluation in data.evaluation.items()]
    if VALIDATION in data.evaluation:
        steering.append(scored.pop(0))
    for index, (name, images) in enumerate(steering):
        for other_name, other in steering[index + 1 :] + scored:
            shared = sorted(set(images.labels.identity_names) & set(other.labels.identity_names))
            if shared:
                yield f"{name} and {other_name} share identities: {name_some(shared)}."


def _thin_pairs(name: str, evaluation: EvaluationSet) -> Iterator[str]:
    labels = evaluation.images.labels
    genuine, impostor = evaluation.protocol.pair_counts(labels)
    if not genuine.sum() or not impostor.sum():
        raise InputError(
            f"{name} cannot be scored: its {len(labels.identity_names)} identities give "
            f"{genuine.sum()} mated and {impostor.sum()} non-mated pairs within groups"
        )
    if len(labels.group_names) < 2:
        yield f"{name} has only one group, so it has no fairness measures."
        return
    if lacking := [labels.group_names[g] for g in np.flatnonzero((genuine == 0) | (impostor == 0))]:
        yield (
            f"{name} has too few identities to measure both error rates of {name_some(lacking)}, "
            "which its fairness measures therefore leave out."
        )
    false_matches = evaluation.protocol.false_match_budget(labels, evaluation.fmr)
    if false_matches < ENOUGH_FALSE_MATCHES:
        enough = float(f"{ENOUGH_FALSE_MATCHES * 1.05 / impostor.sum():.2g}")
        advice = f" An FMR of {format_rate(enough)} would give enough." if enough < 0.2 else ""
        yield (
            f"{name} yields only {false_matches} false matches at FMR "
            f"{format_rate(evaluation.fmr)}, so its FPD is mostly chance.{advice}"
        )
