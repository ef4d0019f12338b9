"""Reads `<group>/<identity>/<image>` folders, and `<identity>/<image>` ones without groups."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from analysis.errors import InputError
from analysis.protocols.labels import Labels
from trainers.data.image_files import SUFFIXES, ImageFiles
from trainers.data.image_set import ImageSet

NO_GROUP = "all"
# A file's path below the data set's root, part by part.
Parts = tuple[str, ...]


def plain(name: str) -> str:
    """A name that is the same whether macOS or Linux wrote its accents, and is valid text."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def read_folders(root: Path) -> ImageSet:
    return index_files(root, list_images(root))


def list_images(root: Path) -> list[Parts]:
    """The images below a folder, in an order that does not depend on the file system."""
    files = sorted(_walk(root, ()), key=lambda parts: [plain(part) for part in parts])
    expected = "Expected <group>/<identity>/<image> or <identity>/<image>."
    if not files:
        raise InputError(f"{root} holds no images. {expected}")
    depth = Counter(map(len, files)).most_common(1)[0][0]
    for parts in files:
        # Folders that merely wrap the whole set, as unpacked archives have, are fine.
        if len(parts) != depth or depth < 2 or parts[:-3] != files[0][:-3]:
            raise InputError(f"{root.joinpath(*parts)} does not fit the layout. {expected}")
    return files


def index_files(root: Path, files: Sequence[Parts]) -> ImageSet:
    people = [
        (plain(parts[-3]) if len(parts) > 2 else NO_GROUP, plain(parts[-2])) for parts in files
    ]
    # By group as well as name: the same name under two groups is two identities.
    identities = {person: index for index, person in enumerate(dict.fromkeys(people))}
    groups = list(dict.fromkeys(group for group, _ in identities))
    labels = Labels(
        np.array([identities[person] for person in people], np.int32),
        tuple(name for _, name in identities),
        np.array([groups.index(group) for group, _ in identities], np.int32),
        tuple(groups),
    )
    source = ImageFiles(root, ["/".join(parts) for parts in files])
    return ImageSet(source, np.arange(len(files)), source.check(), labels)


def _walk(folder: Path, parts: Parts) -> Iterator[Parts]:
    try:
        entries = list(os.scandir(folder))
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from _walk(Path(entry.path), (*parts, entry.name))
            elif entry.name.lower().endswith(SUFFIXES):
                yield (*parts, entry.name)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
