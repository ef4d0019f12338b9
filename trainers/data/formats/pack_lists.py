"""The `.lst` beside a RecordIO pack: each image's path and class, and in BUPT's its race."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.text_lists import read_lines, split_fields

UNKNOWN = -1
"""The class of a record that cannot be read."""
_WHOLE_NUMBER = re.compile(r"([0-9]{1,18})(?:[.,]0*)?")


@dataclass(frozen=True)
class PackList:
    """What a `.lst` file says about a pack. Each field has an entry per image."""

    classes: NDArray[np.int64]
    folders: list[str]
    races: list[str] | None
    paths: list[str] | None
    """None if the pack was shuffled after the list was written, so that only classes match."""


def read_pack_list(path: Path, keys: Sequence[int], classes: NDArray[np.int64]) -> PackList:
    """Read a list, and refuse it unless it fits the records with these keys and classes."""
    lines = [_parse(line, f"{path}, line {number}") for number, line in _body(path)]
    if lines and all(line[0] is not None for line in lines):
        by_key = {line[0]: line for line in lines}
        if absent := [key for key in keys if key not in by_key]:
            raise InputError(f"{path} has no line for record {absent[0]}")
        lines = [by_key[key] for key in keys]
    if len(lines) != len(keys):
        raise InputError(f"{path} lists {len(lines):,} images, and the pack holds {len(keys):,}")
    listed = np.array([line[2] for line in lines], np.int64)
    differing = np.flatnonzero((listed != classes) & (classes != UNKNOWN))
    if len(differing):
        if not np.array_equal(np.sort(listed), np.sort(classes)):
            at = differing[0]
            raise InputError(
                f"{path} gives {lines[at][1]} the class {listed[at]}, but record {keys[at]} has "
                f"class {classes[at]}"
            )
        order = np.empty(len(lines), np.intp)
        order[np.argsort(classes, kind="stable")] = np.argsort(listed, kind="stable")
        lines, listed = [lines[at] for at in order], classes
    races = [line[3] for line in lines]
    if any(races) and not all(races):
        raise InputError(f"{path} gives no race for {lines[races.index('')][1]}")
    return PackList(
        listed,
        [line[1].rpartition("/")[0].rpartition("/")[2] for line in lines],
        races if any(races) else None,
        None if len(differing) else [line[1] for line in lines],
    )


def _body(path: Path) -> list[tuple[int, str]]:
    lines = list(read_lines(path))
    has_header = lines and not any(map(_WHOLE_NUMBER.fullmatch, split_fields(lines[0][1])))
    return lines[1:] if has_header else lines


def _parse(line: str, place: str) -> tuple[int | None, str, int, str]:
    """The key if the line has one, the path, the class and the race."""
    fields = split_fields(line.replace("\\", "/"))
    numbers = [int(found[1]) if (found := _WHOLE_NUMBER.fullmatch(f)) else None for f in fields]
    match numbers:
        case [None, int(label)]:
            return None, fields[0], label, ""
        case [None, int(label), code]:
            return None, fields[0], label, fields[2] if code is None else str(code)
        # im2rec's list, which may have several labels.
        case [int(key), int(label), *_, None]:
            return key, fields[-1], label, ""
        # insightface's list, whose first field says whether the image is aligned.
        case [0 | 1, None, int(label), *_]:
            return None, fields[1], label, ""
    raise InputError(f"{place}: expected 'path class race' or 'key class path', not {line[:80]!r}")
