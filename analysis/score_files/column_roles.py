"""Which columns of a score file hold the score, the label, the groups, identities and folds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from analysis.errors import InputError, name_some
from analysis.io.tables import column_key, find_column
from analysis.io.text_table import is_number

NONE = "none"
"""The value of a flag that means: ignore this column, even if the file has one."""

_SCORE = re.compile(
    r"((cos|cosine|match|comparison|euclidean|l2)_?)?"
    r"(score|similarity|sim|distance|dist)(_score|s)?|cos|cosine"
)
_LABEL = re.compile(
    r"(is_?)?(same|mated|genuine|match|target)(_?(person|identity|subject|id))?"
    r"|labels?|(ground_?)?truth|gt|y|y_true|pair_type"
)
_GROUP = re.compile(r"(sub|demographic_?)?group|demographics?")
_ATTRIBUTE = re.compile(r"race|ethnicity|gender|sex|age_?group|skin_?(tone|type)|att")
_IDENTITY = re.compile(r"(subject|person|identity)(_?id)?")
_PLAIN_IDENTITY = re.compile(r"id|name")
_FOLD = re.compile(r"fold(_?id)?")
# How headers tell the two ends of a pair apart, as prefixes or suffixes.
_ENDS = (
    *(("probe", other) for other in ("bio_ref", "reference", "ref", "gallery", "enrol", "enroll")),
    ("query", "gallery"),
    ("left", "right"),
    ("1", "2"),
    ("a", "b"),
)
# BFW's subgroup, gender and ethnicity. The first is the crossing of the others.
_BFW_STEMS = ("a", "g", "e")

Ends = tuple[str, ...]
"""The header of one column that describes the pair, or the two that describe its two images."""


@dataclass(frozen=True)
class ColumnFlags:
    """The columns that the user named with `fairsweep audit`'s flags. The others are detected."""

    score: str | None = None
    label: str | None = None
    groups: Sequence[str] = ()
    identity: str | None = None
    fold: str | None = None


@dataclass(frozen=True)
class Columns:
    """The header of the column that was chosen for each role."""

    score: str
    label: str | None
    """Says which pairs are mated. Without it, a pair is mated when its identities are equal."""
    groups: tuple[Ends, ...]
    """The columns whose combinations are the groups."""
    identity: Ends | None
    fold: str | None

    @property
    def texts(self) -> list[str]:
        """The columns that are read as text: all but the score."""
        grouping = [name for ends in self.groups for name in ends]
        return list(filter(None, [self.label, *grouping, *(self.identity or ()), self.fold]))


def choose_columns(sample: pd.DataFrame, flags: ColumnFlags) -> Columns:
    """Give each role the column that its flag names, or else the one whose header fits it."""
    score = flags.score and find_column(sample, flags.score)
    headers = _Headers([name for name in sample if name != score])
    label = headers.single(flags.label, _LABEL, "--label")
    identity = headers.identity(flags.identity)
    if label is None and identity is None:
        raise InputError(
            f"no column says which pairs are mated. Name one with --label, or two identity "
            f"columns with --identity A,B. The columns are: {name_some(list(sample), 20)}."
        )
    fold = headers.single(flags.fold, _FOLD, "--fold")
    columns = Columns(score or "", label, headers.groups(flags.groups), identity, fold)
    return replace(columns, score=score or _score_column(sample.drop(columns=columns.texts)))


def _score_column(sample: pd.DataFrame) -> str:
    def has_fractions(cells: pd.Series) -> bool:
        numbers = [cell for cell in cells if is_number(cell)]
        return len(numbers) > len(cells) / 2 and any(re.search("[.,]0*[1-9]", n) for n in numbers)

    candidates = [name for name in sample if _SCORE.fullmatch(column_key(name))]
    candidates = candidates or [name for name in sample if has_fractions(sample[name])]
    if not candidates:
        raise InputError(
            "no column looks like scores. Name one with --score. "
            f"The other columns are: {name_some(list(sample), 20) or 'none'}."
        )
    return _only(candidates, "--score")


def _only(candidates: Sequence[str], flag: str, advice: str = "") -> str:
    if len(candidates) > 1:
        raise InputError(
            f"several columns could be the {flag[2:]}: {name_some(candidates, 20)}. "
            f"Choose with {flag}{advice}."
        )
    return candidates[0]


class _Headers:
    """Finds the column for a role among a file's headers, pairing those such as `id1`, `id2`."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        by_key = {column_key(name): name for name in names}
        # Keyed by what the two headers share: `race` for probe_race and bio_ref_race.
        self._paired: dict[str, Ends] = {}
        for first, second in _ENDS:
            shapes = ["{end}_{stem}", "{stem}_{end}"]
            if first.isdigit():
                shapes.append("{stem}{end}")
            for shape in shapes:
                for key, name in by_key.items():
                    if found := re.fullmatch(shape.format(end=first, stem="(.*[^_])"), key):
                        partner = by_key.get(shape.format(end=second, stem=found[1]))
                        if partner:
                            self._paired.setdefault(found[1], (name, partner))

    def single(self, named: str | None, pattern: re.Pattern[str], flag: str) -> str | None:
        if named is not None:
            return None if named == NONE else find_column(self._names, named)
        candidates = [name for name in self._names if pattern.fullmatch(column_key(name))]
        return _only(candidates, flag) if candidates else None

    def identity(self, named: str | None) -> Ends | None:
        if named == NONE:
            return None
        if named is not None:
            if len(ends := self._ends(named)) != 2:
                raise InputError("--identity needs a column for each end of a pair, as in id1,id2.")
            return ends
        for pattern in (_IDENTITY, _PLAIN_IDENTITY):
            if stems := list(filter(pattern.fullmatch, self._paired)):
                return self._paired[_only(stems, "--identity")]
        return None

    def groups(self, named: Sequence[str]) -> tuple[Ends, ...]:
        if named:
            return tuple(dict.fromkeys(self._ends(name) for name in named if name != NONE))
        if all(stem in self._paired for stem in _BFW_STEMS):
            return (self._paired[_BFW_STEMS[0]],)
        keys = list(dict.fromkeys([*map(column_key, self._names), *self._paired]))
        for pattern in (_GROUP, _ATTRIBUTE):
            if candidates := list(filter(pattern.fullmatch, keys)):
                return (self._ends(_only(candidates, "--group", ", repeated to cross them")),)
        return ()

    def _ends(self, name: str) -> Ends:
        """`a`, `a1` and `a1,a2` all mean BFW's two subgroup columns."""
        if column_key(name) not in map(column_key, self._names):
            if column_key(name) in self._paired:
                return self._paired[column_key(name)]
            if name.count(",") == 1:
                return tuple(find_column(self._names, end.strip()) for end in name.split(","))
        column = find_column(self._names, name)
        return next((ends for ends in self._paired.values() if column in ends), (column,))
