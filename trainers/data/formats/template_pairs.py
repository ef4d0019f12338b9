"""Reads the IJB sets' lists of template pairs."""

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from analysis.errors import InputError
from analysis.io.progress import progress
from analysis.io.text_lists import read_text
from trainers.data.formats.pair_lists import unexpected

_CHARACTERS_AT_ONCE = 1 << 22
_TO_SPACES = str.maketrans('\t,;"\r', "    \n")


def read_whole_numbers(path: Path, columns: int) -> Iterator[NDArray[np.int32]]:
    """Yield a table of integers in blocks of [rows, columns]. IJB-C's has 15 million rows."""
    text = read_text(path)
    first_row = re.search(r'(?:^|(?<=[\r\n]))[ \t"]*\d', text[:_CHARACTERS_AT_ONCE])
    if first_row is None:
        raise InputError(f"{path} is empty, or has no line that starts with a number")
    start = first_row.start()
    with progress(f"Reading {path}", len(text)) as advance:
        while start < len(text):
            end = text.find("\n", start + _CHARACTERS_AT_ONCE) + 1 or len(text)
            try:
                with warnings.catch_warnings(action="ignore"):
                    part = io.StringIO(text[start:end].translate(_TO_SPACES))
                    rows = np.loadtxt(part, np.int32, ndmin=2)
                if rows.size and rows.shape[1] != columns:
                    raise ValueError
            except ValueError:
                raise _first_misfit(path, text, start, end, columns) from None
            yield rows.reshape(-1, columns)
            advance(end - start)
            start = end


def _first_misfit(path: Path, text: str, start: int, end: int, columns: int) -> InputError:
    expected = f"{columns} whole numbers"
    for number, line in enumerate(text[start:end].splitlines(), text.count("\n", 0, start) + 1):
        fields = line.partition("#")[0].translate(_TO_SPACES).split()
        if fields and not re.fullmatch(f"(?:[0-9]{{1,9}} ){{{columns}}}", " ".join([*fields, ""])):
            return unexpected(f"{path}, line {number}", fields, expected)
    return InputError(f"{path}: expected {expected} on every line")


def template_numbers(
    path: Path, ids: NDArray[np.integer], known: NDArray[np.integer]
) -> NDArray[np.unsignedinteger]:
    """Where each template id lies among the `known` ones, which are sorted."""
    numbers = np.searchsorted(known, ids).clip(max=len(known) - 1)
    if len(unknown := ids[known[numbers] != ids]):
        raise InputError(f"{path} names template {unknown[0]}, which has no images")
    return numbers.astype(np.min_scalar_type(len(known)))
