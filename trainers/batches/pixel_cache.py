"""Decoded images in a file that a machine's trials share, filled as they are first read."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import PIL
from filelock import FileLock
from numpy.typing import NDArray

from trainers.data.image_set import ImageSet
from trainers.identifiers import digest
from trainers.memory import memory_limit

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class PixelCache:
    """A memory-mapped file of one set's decoded images, which decodes each on its first read."""

    def __init__(self, images: ImageSet, size: int, file: Path) -> None:
        self._images, self._size = images, size
        # A byte per image says whether its pixels, which follow, have been written.
        mapped = np.asarray(np.memmap(file, np.uint8, "r+"))
        self._filled = mapped[: len(images)]
        self._pixels = mapped[len(images) :].reshape(-1, size, size, 3)

    def read(self, indices: NDArray[np.intp]) -> NDArray[np.uint8]:
        # Two processes may fill one image at once, with the same bytes, so this needs no lock.
        if len(missing := indices[self._filled[indices] == 0]):
            self._pixels[missing] = self._images.read(missing, self._size)
            self._filled[missing] = 1
        return self._pixels[indices]


def open_cache(images: ImageSet, size: int, limit: int | None) -> PixelCache | None:
    """Open or create the set's cache, or return None if it does not fit or cannot be written.

    `limit` is the bytes that all sets' caches may take together. None means half the memory.
    """
    needed = len(images) * (1 + 3 * size**2)
    limit = memory_limit() // 2 if limit is None else limit
    folder = Path(tempfile.gettempdir(), f"fairsweep-pixels-{os.getuid()}")
    if needed > limit:
        return None
    try:
        # The boot id is in the key: after a crash, an image may be marked filled but be lost.
        key = digest(PIL.__version__, _BOOT_ID.read_text(), images.pixels_id, size)
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.lstat().st_uid != os.getuid():
            return None
        with FileLock(folder / "lock"):
            file = folder / f"{key}.pixels"
            if not file.exists() or file.stat().st_size != needed:
                _evict(folder, limit - needed)
                if 2 * needed > shutil.disk_usage(folder).free:
                    return None
                with file.open("wb") as stream:
                    # Allocate now: writing to a memory map on a full disk kills the process.
                    os.posix_fallocate(stream.fileno(), 0, needed)
            file.touch()
            return PixelCache(images, size, file)
    except OSError:
        return None


def _evict(folder: Path, room: int) -> None:
    """Delete the least recently used files beyond `room` bytes. Open memory maps stay valid."""
    for file in sorted(folder.glob("*.pixels"), key=lambda file: -file.stat().st_mtime_ns):
        room -= file.stat().st_size
        if room < 0:
            file.unlink()
