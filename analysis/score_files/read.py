"""Reads a score file into arrays with an entry per pair. `fairsweep audit` starts here."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.text_lists import reading
from analysis.score_files import values
from analysis.score_files.column_roles import NONE, ColumnFlags, Columns, choose_columns
from analysis.score_files.direction import check_direction
from analysis.score_files.long_table import check_one_system, matched_rows, with_found_model
from analysis.score_files.tables_in_blocks import ScoreTable
from analysis.score_files.truth import check_rival, check_truth, other_truth, rival_labels

# If more of the mated pairs than this have unequal identities, those columns name images.
_MAX_CONTRADICTED = 0.5


@dataclass(frozen=True)
class ScoredPairs:
    """One system's pairs, ready for `assess.assess_pairs`. Arrays have an entry per pair."""

    scores: NDArray[np.float64]
    """Higher means more similar, so distances are negated."""
    mated: NDArray[np.bool_]
    group: NDArray[np.int32]
    group_names: tuple[str, ...]
    identities: tuple[NDArray[np.int32], NDArray[np.int32]] | None
    folds: NDArray[np.int32] | None
    columns: Columns
    is_distance: bool
    warnings: tuple[str, ...]


def read_systems(
    source: Path | pd.DataFrame, flags: ColumnFlags, *, distance: bool = False
) -> dict[str, ScoredPairs]:
    """Each system's scores on the same pairs, in the same order.

    These are the pairs whose two images are in the same group. A warning counts the others.
    """
    with reading(source if isinstance(source, Path) else "the DataFrame"):
        score_table = ScoreTable(source)
        columns, systems = choose_columns(score_table.sample, flags)
        texts = [*columns.texts, *systems.texts]
        rivals = (
            rival_labels(score_table.sample, [*texts, *systems.scores]) if columns.label else []
        )
        table = score_table.read(
            systems.scores, [*dict.fromkeys([*texts, *rivals, *systems.spare])]
        )
        # Arrow would keep the memory of the blocks, which NumPy cannot use.
        pa.default_memory_pool().release_unused()
        warnings: list[str] = []
        systems = with_found_model(table, systems, warnings)
        scores = {name: values.scores(table[name]) for name in systems.scores}
        if systems.model:
            rows = matched_rows(table, columns, systems, warnings)
            scores = {name: scores[columns.score][own] for name, own in rows.items()}
            table = table.iloc[next(iter(rows.values()))]
        else:
            check_one_system(table, columns, systems)
        mated, identities, is_contradicted = _mated(table, columns, warnings)
        # Identities that agree with the labels prove them true.
        is_proven = identities is not None and not is_contradicted
        other = "the identities" if identities else None
        if columns.label and not identities and (rival := other_truth(table, mated, rivals)):
            other = f"column '{rival}'"
            if not flags.label:
                check_rival(columns.label, rival)
        folds = values.folds(table, columns.fold) if columns.fold else None
        group, group_names = values.groups(table, columns.groups)
        del table

        kept: slice | NDArray[np.bool_] = slice(None)
        if group.min() < 0:
            kept = group >= 0
            warnings += _left_out(group, mated)
        _require_both_kinds(mated[kept], columns, left_out=len(group) - len(mated[kept]))
        mated, group, folds = mated[kept], group[kept], None if folds is None else folds[kept]
        identities = identities and (identities[0][kept], identities[1][kept])
        found = {}
        for name in list(scores):
            own, notes = scores.pop(name)[kept], list(warnings)
            header = columns.score if systems.model else name
            is_distance = check_direction(own, mated, header, distance, notes, name)
            own = -own if is_distance else own
            if columns.label and not is_proven:
                check_truth(own, mated, group, columns.label, other, bool(flags.label), notes)
            found[name] = ScoredPairs(
                own,
                mated,
                group,
                group_names,
                identities,
                folds,
                replace(columns, score=header),
                is_distance,
                tuple(notes),
            )
    return found


def _mated(
    table: pd.DataFrame, columns: Columns, warnings: list[str]
) -> tuple[NDArray[np.bool_], tuple[NDArray[np.int32], NDArray[np.int32]] | None, bool]:
    """Which pairs are mated, their ends' identities if any, and whether the two disagreed."""
    if columns.identity is None:
        return values.labels(table[columns.label]), None, False
    left, right = values.codes(table, columns.identity, "identity")
    if columns.label is None:
        return left == right, (left, right), False
    mated = values.labels(table[columns.label])
    contradicted = mated != (left == right)
    if contradicted.any():
        found = (
            f"'{columns.label}' contradicts {' and '.join(columns.identity)} in "
            f"{contradicted.sum():,} pair(s), first in {values.place(table, contradicted)}"
        )
        if contradicted[mated].sum() > _MAX_CONTRADICTED * mated.sum():
            warnings.append(
                f"{found}, so they are not taken for identities. If the labels are wrong, "
                f"pass --label {NONE}."
            )
            return mated, None, True
        warnings.append(f"{found}. The labels were followed.")
        # The bootstrap needs the two identities to be equal exactly where a pair is mated.
        namesake = left + max(left.max(), right.max()) + 1
        right = np.where(contradicted, np.where(mated, left, namesake), right)
    return mated, (left, right), bool(contradicted.any())


def _left_out(group: NDArray[np.int32], mated: NDArray[np.bool_]) -> list[str]:
    reasons = {
        values.ACROSS: "their ends are in different groups",
        values.BLANK: "they have no group (an empty cell, NA or the like)",
    }
    return [
        f"{chosen.sum():,} of {len(group):,} pairs ({mated[chosen].sum():,} mated) are left out "
        f"because {reason}."
        for code, reason in reasons.items()
        if (chosen := group == code).any()
    ]


def _require_both_kinds(mated: NDArray[np.bool_], columns: Columns, left_out: int) -> None:
    if mated.any() and not mated.all():
        return
    missing = "non-mated" if mated.any() else "mated"
    if left_out:
        raise InputError(
            f"no {missing} pair has both ends in one group ({left_out:,} pairs were left out). "
            f"Pass --group {NONE} to score all pairs together."
        )
    source = columns.label or " and ".join(columns.identity or ())
    raise InputError(
        f"there is no {missing} pair according to {source}. An audit needs both kinds."
    )
