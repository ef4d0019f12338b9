"""Turns a score file's columns into scores, labels, identities and groups.

Text columns arrive as categories, so each distinct word is interpreted only once.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.errors import InputError, name_some
from analysis.io.names import is_missing, name_key
from analysis.io.tables import MAX_GROUPS, cross_columns
from analysis.score_files.column_roles import Ends

# The group codes of a pair whose two images are in different groups, and of one with no group.
ACROSS, BLANK = -1, -2
MAX_FOLDS = 100
# An accented letter in UTF-8 that was read as Windows-1252, or one that was lost.
_GARBLED = re.compile("Ã[\xa0-\xbf]|\N{REPLACEMENT CHARACTER}")
_MATED = re.compile(r"\+?1([.,]0+)?|t|true|y|yes|genuine|mated|same|match|target|positive")
_NON_MATED = re.compile(
    r"(0|-1)([.,]0+)?|f|false|n|no|impost[eo]r|diff(erent)?|mismatch|negative"
    r"|(non|not?|un)[-_ ]?(mated|same|match|target)"
)


def place(rows: pd.DataFrame | pd.Series, chosen: NDArray[np.bool_]) -> str:
    """Where the first chosen row is in its file."""
    return f"{rows.index.name} {rows.index[chosen.argmax()]}"


def scores(column: pd.Series) -> NDArray[np.float64]:
    numbers = column.to_numpy()
    if (bad := ~np.isfinite(numbers)).any():
        raise InputError(
            f"{place(column, bad)} has no finite score in column '{column.name}' "
            f"({bad.sum():,} such row(s)). Give failed comparisons the worst score, or remove them."
        )
    return numbers


def is_label(text: str) -> bool:
    return any(pattern.fullmatch(name_key(text)) for pattern in (_MATED, _NON_MATED))


def labels(column: pd.Series) -> NDArray[np.bool_]:
    words = [name_key(word).replace("\N{MINUS SIGN}", "-") for word in column.cat.categories]

    def where(pattern: re.Pattern[str] | str) -> NDArray[np.bool_]:
        return np.array([bool(re.fullmatch(pattern, word)) for word in words])[column.cat.codes]

    mated = where(_MATED)
    unknown = ~(mated | where(_NON_MATED))
    # Beside 0, a -1 more likely marks a pair whose truth is not known.
    if not unknown.any() and where("0.*").any():
        unknown = where("-1.*")
    if unknown.any():
        raise InputError(
            f"{place(column, unknown)} has '{column.iloc[unknown.argmax()]}' in the label column "
            f"'{column.name}'. Write 1, true or mated for mated pairs, and 0, false or impostor "
            "for the others."
        )
    return mated


def codes(table: pd.DataFrame, ends: Ends, what: str) -> list[NDArray[np.int32]]:
    """Number the names in these columns, giving a name the same number in each of them."""
    coded, _ = shared_codes(table, ends)
    for name, column in zip(ends, coded, strict=True):
        if (blank := column == BLANK).any():
            raise InputError(
                f"{place(table, blank)} has no {what} in column '{name}'. "
                f"Fill it in, or pass --{what} none."
            )
    return coded


def folds(table: pd.DataFrame, column: str) -> NDArray[np.int32]:
    (fold,) = codes(table, (column,), "fold")
    if fold.max() >= MAX_FOLDS:
        raise InputError(
            f"column '{column}' has {fold.max() + 1:,} folds, and the limit is {MAX_FOLDS}. "
            "If it holds something else, pass --fold none."
        )
    return fold


def groups(
    table: pd.DataFrame, crossed: Sequence[Ends]
) -> tuple[NDArray[np.int32], tuple[str, ...]]:
    """Each pair's index into the sorted group names, or ACROSS or BLANK, and those names."""
    group, columns = np.zeros(len(table), np.int32), []
    for ends in crossed:
        coded, classes = shared_codes(table, ends)
        if len(classes) > MAX_GROUPS:
            raise InputError(
                f"column '{ends[0]}' has {len(classes):,} values ({name_some(classes, 3)}), "
                f"too many for groups. Bin them into at most {MAX_GROUPS}."
            )
        if garbled := [name for name in classes if _GARBLED.search(name)]:
            raise InputError(
                f"the group '{garbled[0]}' is garbled, as when files in different encodings are "
                "joined. Mend the name, and save the file as UTF-8."
            )
        group[coded[0] != coded[-1]] = ACROSS
        group[(coded[0] == BLANK) | (coded[-1] == BLANK)] = BLANK
        columns.append(pd.Categorical.from_codes(coded[0].clip(min=-1), classes))
    within = group == 0
    group[within], names = cross_columns([column[within] for column in columns], int(within.sum()))
    if len(names) > MAX_GROUPS:
        raise InputError(
            f"crossing these columns gives {len(names):,} groups, and the limit is {MAX_GROUPS}. "
            "Give fewer with --group."
        )
    return group, names


def shared_codes(table: pd.DataFrame, ends: Ends) -> tuple[list[NDArray[np.int32]], list[str]]:
    """Number the columns' names in sorted order, so that the order of the rows has no effect."""
    words = [table[name].cat.categories for name in ends]
    spelled = words[0].append(words[1:])
    spelling, distinct = spelled.factorize()
    keys = [None if is_missing(word) else name_key(word) for word in distinct.tolist()]
    code = pd.factorize(pd.Series(keys, dtype="string"), sort=True)[0][spelling]
    # Of several spellings, the most frequent is shown.
    uses = np.concatenate([table[name].value_counts(sort=False) for name in ends])
    order = np.argsort(-uses, kind="stable")
    found, first = np.unique(code[order], return_index=True)
    code = np.where(code < 0, BLANK, code).astype(np.int32)
    by_end = np.split(code, np.cumsum([len(part) for part in words[:-1]], dtype=int))
    coded = [own[table[name].cat.codes] for own, name in zip(by_end, ends, strict=True)]
    return coded, spelled[order[first[found >= 0]]].str.strip().str.normalize("NFC").tolist()
