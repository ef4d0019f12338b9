"""Image files: decoding them, and checking all of them once before any training."""

import hashlib
import io
import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from analysis.errors import InputError, name_some
from trainers.identifiers import digest

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".pgm", ".ppm", ".webp", ".tif", ".tiff")
# Aligned crops are 112 pixels wide. Far larger images are almost always loose crops.
_LOOSE_CROP_SIDE = 200
_CHECKED = np.dtype([("hash", "u8"), ("side", "i4")])
_FILES_PER_TASK = 500
_ANNOUNCE_FROM = 20_000

log = logging.getLogger("fairsweep")


def decode(data: bytes, size: int) -> NDArray[np.uint8]:
    """An encoded image of any size and colour mode, as RGB [size, size, 3]."""
    image: Image.Image = Image.open(io.BytesIO(data))
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255 rather than scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGB")
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BILINEAR)
    return np.asarray(image)


class ImageFiles:
    def __init__(self, root: Path, paths: Sequence[str]) -> None:
        self.root = root
        # One array rather than a million strings, which workers could not share.
        self._paths = np.array([os.fsencode(path) for path in paths])

    def path(self, index: int) -> Path:
        return self.root / os.fsdecode(self._paths[index])

    def read(self, index: int, size: int) -> NDArray[np.uint8]:
        return decode(self.path(index).read_bytes(), size)

    def check(self) -> NDArray[np.uint64]:
        """A hash of every file, after decoding each. Broken files are refused by name.

        The result is cached for as long as the files' names, sizes and times stay the same.
        """
        cached = _cache_folder() / f"{self._listing_id()}.npy"
        try:
            checked = np.load(cached)
        except (OSError, ValueError, EOFError):
            checked = self._check_all()
            # A read-only home folder only costs time.
            with suppress(OSError):
                cached.parent.mkdir(parents=True, exist_ok=True)
                draft = cached.with_suffix(f".{os.getpid()}.npy")
                np.save(draft, checked)
                draft.replace(cached)
        side = int(np.median(checked["side"]))
        if side >= _LOOSE_CROP_SIDE:
            log.warning(
                f"Images in {self.root} are about {side} pixels wide. They are resized, not "
                "aligned: if they are loose crops, point the study at an aligned copy."
            )
        return checked["hash"].copy()

    def _listing_id(self) -> str:
        try:
            stats = (self.path(index).stat() for index in range(len(self._paths)))
            marks = np.array([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats])
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from error
        return digest(os.fsencode(self.root), self._paths.tobytes(), marks.tobytes())

    def _check_all(self) -> NDArray[np.void]:
        count = len(self._paths)
        if count >= _ANNOUNCE_FROM:
            log.info(f"Checking {count:,} images in {self.root}. This happens once.")
        checked = np.zeros(count, _CHECKED)
        broken: dict[int, str] = {}

        def check_from(start: int) -> None:
            for index in range(start, min(start + _FILES_PER_TASK, count)):
                try:
                    checked[index] = _check_file(self.path(index))
                # Pillow's decoders raise many types for damaged data.
                except Exception as error:
                    broken[index] = f"{os.fsdecode(self._paths[index])} ({error})"

        with ThreadPoolExecutor() as pool:
            list(pool.map(check_from, range(0, count, _FILES_PER_TASK)))
        if broken:
            names = name_some([broken[index] for index in sorted(broken)])
            raise InputError(f"{len(broken):,} image(s) in {self.root} cannot be read: {names}")
        return checked


def _check_file(path: Path) -> tuple[int, int]:
    data = path.read_bytes()
    try:
        image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise ValueError("not an image" if data else "empty file") from None
    image.load()
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little"), min(image.size)


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairsweep"
