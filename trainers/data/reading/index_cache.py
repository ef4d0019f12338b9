"""Keeps a large set's index, so that opening it again lists no files and reads no table."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import analysis.io
import trainers.data
from analysis.protocols.labels import Labels
from trainers import revisions
from trainers.data.image_set import ImageSet
from trainers.data.images.array_cache import cache_file, load_arrays, save_arrays
from trainers.data.images.encoded import EncodedImages, file_stamp
from trainers.data.images.image_files import ImageFiles
from trainers.data.images.names import Names
from trainers.data.images.recordio import RecordImages
from trainers.data.images.survey import survey_file
from trainers.data.reading.reader import Format, ReadOptions
from trainers.identifiers import digest

# In a smaller set, every file is looked at each time.
LARGE = 20_000
# Only these are ever built from a cache file.
_CLASSES = {kind.__name__: kind for kind in (ImageSet, Labels, ImageFiles, RecordImages, Names)}

Arrays = dict[str, NDArray[Any]]


def cached_index(
    path: Path, data_format: Format, options: ReadOptions, build: Callable[[], ImageSet]
) -> ImageSet:
    assert data_format.inputs is not None
    tables = [file for file in (options.labels, options.exclude) if file is not None]
    keys = [
        path.absolute(),
        data_format.name,
        options.bad_images,
        options.unlabelled,
        options.align,
    ]
    keys += [options.labels, options.exclude, options.settings(data_format.settings)]
    file = cache_file(f"index-{digest(repr(keys))}")
    # Before the set is read, so that a change made meanwhile is noticed next time.
    inputs = list(map(str, [*data_format.inputs(path, options), *tables]))
    state = digest(_code_id(), revisions.DECODING, revisions.TABLES, _stamp(inputs))
    # To list all problems is to look at everything.
    if not options.problems.keep_going and (arrays := load_arrays(file)) is not None:
        stored = json.loads(arrays["index"].tobytes())
        if stored["state"] == [state, _stamp(stored["watched"])]:
            return _restore(stored["images"], arrays)
    images = build()
    has_errors = any(problem.severity == "error" for problem in options.problems.found)
    if len(images) >= LARGE and not has_errors:
        assert isinstance(images.source, EncodedImages)
        seen = {name.rstrip("/") for name in inputs}
        watched = [name for name in images.source.watched() if name.rstrip("/") not in seen]
        # It is rewritten when any reading of these images finds one changed.
        watched.append(str(survey_file(images.source)))
        arrays = {}
        stored = {"state": [state, _stamp(watched)], "watched": watched}
        text = json.dumps(stored | {"images": _flatten(images, arrays)})
        save_arrays(file, arrays | {"index": np.frombuffer(text.encode(), np.uint8)})
    return images


def _stamp(paths: Iterable[str]) -> str:
    return digest(np.array([file_stamp(path) for path in paths], np.uint64).tobytes())


def reader_files() -> list[Path]:
    """The source files that decide what a data set's index holds."""
    packages = (trainers.data, analysis.io)
    return sorted(file for package in packages for file in Path(package.__path__[0]).rglob("*.py"))


@cache
def _code_id() -> str:
    """Another version of the readers may read the same files differently."""
    return digest([field.name for field in fields(Labels)], *map(Path.read_bytes, reader_files()))


def _flatten(value: Any, arrays: Arrays) -> Any:
    """As JSON, with each array moved to `arrays`. Whatever JSON lacks is [kind, content]."""
    if isinstance(value, np.ndarray):
        arrays[name := str(len(arrays))] = value
        return ["array", name]
    if isinstance(value, pd.Categorical):
        return ["classes", [_flatten(value.codes, arrays), value.categories.tolist()]]
    if isinstance(value, Mapping):
        return ["dict", {key: _flatten(item, arrays) for key, item in value.items()}]
    if (kind := type(value).__name__) in _CLASSES:
        return [kind, {f.name: _flatten(getattr(value, f.name), arrays) for f in fields(value)}]
    if isinstance(value, Path):
        return ["path", str(value)]
    return ["tuple", value] if isinstance(value, tuple) else value


def _restore(value: Any, arrays: Arrays) -> Any:
    match value:
        case ["array", name]:
            return arrays[name]
        case ["classes", [codes, categories]]:
            return pd.Categorical.from_codes(_restore(codes, arrays), categories)
        case ["path", text]:
            return Path(text)
        case ["tuple", items]:
            return tuple(items)
        case [kind, items]:
            return _CLASSES.get(kind, dict)(**{k: _restore(v, arrays) for k, v in items.items()})
    return value
