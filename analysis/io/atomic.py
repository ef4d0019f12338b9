"""Local files that appear whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DRAFT_SUFFIX = ".draft"


@contextmanager
def draft_of(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary path to write to, and move it to `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{DRAFT_SUFFIX}")
    try:
        yield draft
        if overwrite or not path.exists():
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
