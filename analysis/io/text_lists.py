"""Reads lists of names and numbers, as Windows and spreadsheets save them."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from analysis.errors import InputError


def plain(name: str) -> str:
    """The name as valid NFC text, so that accents written by macOS and Linux compare equal."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return plain(data.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line's number and its text without trailing separators.

    Lines that hold only separators are skipped, and so are comments, which start with `#`.
    """
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text = line.strip().rstrip(",;\t ")
        if text.strip('",;\t ') and not text.lstrip('"').startswith("#"):
            yield number, text


def split_fields(line: str, fewest: int = 2) -> list[str]:
    """A line's fields, without quotes.

    The separator is a tab, a semicolon or a comma if one of these gives at least `fewest` fields,
    and the fields may then hold spaces. Otherwise the separator is white space.
    """
    for separator in "\t;,":
        if separator in line:
            fields = _unquoted(line.split(separator))
            if len(fields) >= fewest:
                return fields
    return _unquoted(re.split(r"\s+", line))


def _unquoted(parts: list[str]) -> list[str]:
    return [field for part in parts if (field := part.strip().strip('"'))]
