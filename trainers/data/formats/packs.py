"""Reads RecordIO packs: insightface's, im2rec's, and BUPT's with its race list."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from analysis.errors import InputError, name_some
from analysis.io.text_lists import read_text
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import Protocol
from trainers.data.formats.folders import is_stray
from trainers.data.formats.pack_lists import UNKNOWN, PackList, read_pack_list
from trainers.data.formats.pack_scan import Scan, scan_pack
from trainers.data.image_set import ImageSet
from trainers.data.images.names import Names
from trainers.data.images.recordio import RecordImages
from trainers.data.reading.checking import checked_set, label_images
from trainers.data.reading.reader import Format, FormatSettings, ReadOptions

_BUPT_RACES = ("Caucasian", "Indian", "Asian", "African")
# BUPT's pack lies two folders down. A folder with more folders than this holds identities.
_SEARCH_DEPTH, _SEARCHED_FOLDERS = 2, 8


class PackSettings(FormatSettings):
    image_list: Path | None = None
    """The path of the pack's `.lst` file.

    Default: found beside the pack, or one folder up
    """
    races: tuple[str, ...] | None = Field(
        None,
        min_length=1,
        description="The names of the list's race codes, from 0 up.\n\n"
        f"Default: `[{', '.join(_BUPT_RACES)}]`, with a warning",
    )


def _packs(path: Path, depth: int = _SEARCH_DEPTH) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".rec" else []
    if found := _files(path, ".rec"):
        return [file for file in found if file.stem == "train"] or found
    folders = [folder for folder in path.glob("*/") if not is_stray(folder.name)] if depth else []
    if len(folders) > _SEARCHED_FOLDERS:
        return []
    return [file for folder in sorted(folders) for file in _packs(folder, depth - 1)]


def _files(folder: Path, suffix: str) -> list[Path]:
    found = folder.glob(f"*{suffix}")
    return sorted(file for file in found if not is_stray(file.name) and file.is_file())


def _the_pack(path: Path) -> Path:
    if path.is_file():
        return path
    found = _packs(path)
    if len(found) != 1:
        names = name_some([str(file.relative_to(path)) for file in found])
        raise InputError(
            f"{path} holds {f'several packs. Name one: {names}' if found else 'no .rec'}"
        )
    return found[0]


def _lists(file: Path, settings: PackSettings) -> list[Path]:
    if settings.image_list is not None:
        return [settings.image_list]
    folder = file.absolute().parent
    others = {pack.stem for pack in _files(folder, ".rec")} - {file.stem}
    beside = [found for found in _files(folder, ".lst") if found.stem not in others]
    return beside + _files(folder.parent, ".lst")


def _inputs(path: Path, options: ReadOptions) -> list[Path]:
    file = _the_pack(path)
    lists = _lists(file, options.settings(PackSettings))
    return [file, file.with_suffix(".idx"), file.with_name("property"), *lists]


def _read(path: Path, options: ReadOptions) -> tuple[ImageSet, Protocol]:
    file, settings = _the_pack(path).absolute(), options.settings(PackSettings)
    scan = scan_pack(file, options)
    listed = _fitting_list(_lists(file, settings), scan, options)
    classes = scan.classes if listed is None else listed.classes.tolist()
    _check_property(file.with_name("property"), scan, options)
    # Name people after the list's folders if those map one to one to classes and are not numbers.
    folders = [] if listed is None else listed.folders
    named = len(set(zip(folders, classes, strict=False))) == len(set(folders)) == len(set(classes))
    named = named and not all(folder.isdecimal() or not folder for folder in set(folders))
    labels = label_images(
        folders if named else [str(label) for label in classes],
        _groups(listed.races if listed else None, settings.races, options),
    )
    source = RecordImages(
        file,
        np.array(scan.keys, np.min_scalar_type(scan.keys[-1])),
        np.array(scan.offsets, np.int64),
        Names.of(listed.paths) if listed and listed.paths else None,
    )
    # A pack that is cut off has been refused as a whole, without naming each record.
    reported = scan.cut_off if options.bad_images == "refuse" else ()
    images, _ = checked_set(source, labels, options, faults=scan.faults, reported=reported)
    return replace(images, local_names=not named), AllPairs()


def _fitting_list(candidates: Sequence[Path], scan: Scan, options: ReadOptions) -> PackList | None:
    """The first list that describes the pack, preferring one that gives races."""
    fitting, reasons = [], []
    for path in candidates:
        try:
            fitting.append(read_pack_list(path, scan.keys, np.array(scan.classes)))
        except InputError as error:
            reasons.append(str(error))
    if fitting:
        return min(fitting, key=lambda listed: listed.races is None)
    if options.settings(PackSettings).image_list is not None:
        options.problems.error(reasons[0])
    elif reasons:
        options.problems.warn(f"the pack is read without names or groups: {'; '.join(reasons)}.")
    return None


def _groups(
    races: Sequence[str] | None, names: Sequence[str] | None, options: ReadOptions
) -> Sequence[str] | None:
    if races is None and names is not None:
        options.problems.error("`races` needs a list with races. Name it as `image_list`.")
    if races is None or not all(race.isdecimal() for race in set(races)):
        return races
    by_code = {str(code): name for code, name in enumerate(names or _BUPT_RACES)}
    if unnamed := sorted(set(races) - set(by_code)):
        options.problems.error(
            f"the list has the race code {name_some(unnamed)}. Name each from 0 up in `races`."
        )
    elif names is None:
        codes = ", ".join(f"{code} {name}" for code, name in by_code.items())
        options.problems.warn(
            f"the list does not name its race codes, which are read as {codes}. Confirm or "
            f"correct that with `races: [{', '.join(_BUPT_RACES)}]`."
        )
    return [by_code.get(race, race) for race in races]


def _check_property(path: Path, scan: Scan, options: ReadOptions) -> None:
    stated = re.match(r'[\s"]*([0-9]{1,18})', read_text(path)) if path.is_file() else None
    found = len(set(scan.classes) - {UNKNOWN})
    # BUPT's and others count one class that has no image.
    if stated and abs(int(stated[1]) - found) > 1 and not scan.faults:
        options.problems.warn(
            f"{path} says {int(stated[1]):,} classes, and the pack has {found:,}."
        )


RECORDIO = Format("recordio", lambda path: bool(_packs(path)), _read, PackSettings, _inputs)
