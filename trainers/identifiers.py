"""Stable hashes: ids for stored things, and random streams named by their purpose."""

import hashlib
import json

import numpy as np


def digest(*parts: object) -> str:
    """Sixteen hex digits that depend only on the parts, which are bytes or JSON values."""
    hasher = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()[:16]


def derive_seed(*parts: object) -> int:
    """A 32-bit seed, which every library accepts."""
    return int(digest(*parts)[:8], 16)


def random_stream(*parts: object) -> np.random.Generator:
    """A generator for one purpose. Streams share no state, so a run can resume at any step."""
    return np.random.default_rng(int(digest(*parts), 16))
