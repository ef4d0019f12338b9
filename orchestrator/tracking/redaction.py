"""Removes credentials from what goes to MLflow, which more people can read than the output."""

import re
from typing import Any

from analysis.errors import without_credentials

# How the name of a secret ends, as in `HF_TOKEN` and `api_key`.
_NAME = r"(?i:password|passwd|secret|token|credentials?|(?:api|access|secret|private)_?key)"
# A quoted text that is assigned to such a name, in Python or in JSON.
_ASSIGNMENT = re.compile(
    rf"""({_NAME}["']?\]?\s*(?::\s*str\s*)?[:=]\s*[bfr]?)(["'])(?:\\.|(?!\2)[^\\\n])+\2"""
)


def redact_file(content: bytes) -> bytes:
    text = without_credentials(content.decode(errors="surrogateescape"))
    return _ASSIGNMENT.sub(r"\1\2...\2", text).encode(errors="surrogateescape")


def redact_setting(key: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return "..." if re.search(f"{_NAME}$", key) else without_credentials(value)
