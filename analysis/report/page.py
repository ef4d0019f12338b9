"""Renders an HTML template into one self-contained file that opens offline and runs no script."""

from base64 import b64encode
from pathlib import Path

import jinja2

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("analysis.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["base64"] = lambda content: b64encode(content).decode()


def save_page(template: str, path: Path, **content: object) -> None:
    page = _TEMPLATES.get_template(template).render(**content)
    # An error that quotes an undecodable file name holds surrogates.
    path.write_text(page, encoding="utf-8", errors="replace")
