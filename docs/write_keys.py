"""Rewrites the tables of study-file keys in these pages: `python docs/write_keys.py`.

A table stands between `<!-- keys: Source Grouped -->` and `<!-- end of keys -->`. The first marker
names pydantic models, and each field that one of them declares itself becomes a row. A field's
docstring gives the meaning. Where the default is decided at run time, the docstring ends in a
paragraph such as "Default: the file's name", which replaces the field's own default in the table.
"""

import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from analysis.measures.metrics import format_rate
from orchestrator.commands.methods import field_docstrings
from search_spaces.cells.distributions import RangeKeys
from search_spaces.data.references import ReferenceKeys
from search_spaces.file import data_schema, schema
from search_spaces.file.trial_keys import TrialKeys
from trainers.data.formats import FORMATS
from trainers.data.synthetic.population import SyntheticSettings

PAGES = sorted(Path(__file__).parent.glob("*.md"))
TABLE = re.compile(r"(<!-- keys: ([\w ]+) -->\n).*?(<!-- end of keys -->)", re.DOTALL)
MODELS: dict[str, type[BaseModel]] = {
    model.__name__: model
    for model in (
        *vars(schema).values(),
        *vars(data_schema).values(),
        *(data_format.settings for data_format in FORMATS),
        *(RangeKeys, ReferenceKeys, SyntheticSettings, TrialKeys),
    )
    if inspect.isclass(model) and issubclass(model, BaseModel) and model is not BaseModel
    if model.model_fields
}


@cache
def descriptions(model: type[BaseModel]) -> dict[str, str]:
    """Each field that the model declares itself, with its `description` or else its docstring."""
    found = field_docstrings(model)
    return {
        key: model.model_fields[key].description or found.get(key, "")
        for key in inspect.get_annotations(model)
        if key in model.model_fields
    }


def with_current_tables(page: str) -> str:
    """The text of a page, with each of its key tables written anew."""

    def table(match: re.Match[str]) -> str:
        rows = "".join(row for name in match[2].split() for row in _rows(MODELS[name]))
        return f"{match[1]}\n| Key | Default | Meaning |\n|---|---|---|\n{rows}\n{match[3]}"

    return TABLE.sub(table, page)


def _rows(model: type[BaseModel]) -> Iterator[str]:
    for key, text in descriptions(model).items():
        meaning, _, default = text.partition("\n\nDefault: ")
        field = model.model_fields[key]
        if field.is_required():
            default = "required"
        elif not default:
            value = field.get_default(call_default_factory=True)
            # A nested block has a table of its own.
            default = "" if isinstance(value, BaseModel) else f"`{_as_yaml(value)}`"
        cells = (" ".join(cell.split()) for cell in (f"`{key}`", default, meaning))
        yield f"| {' | '.join(cells)} |\n"


def _as_yaml(value: Any) -> str:
    if value in (None, [], {}):
        return "none"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if isinstance(value, float):
        return format_rate(value) if 0 < value < 0.01 else f"{value:g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


if __name__ == "__main__":
    for path in PAGES:
        before = path.read_text(encoding="utf-8")
        if (after := with_current_tables(before)) != before:
            path.write_text(after, encoding="utf-8")
