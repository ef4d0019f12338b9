"""The manual's tables of study-file keys agree with the models that declare the keys."""

import runpy
from collections import Counter

import pytest

from tests.support import ROOT

SCRIPT = runpy.run_path(str(ROOT / "docs/write_keys.py"))
MODELS, PAGES = SCRIPT["MODELS"], SCRIPT["PAGES"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_tables_are_current(page):
    text = page.read_text(encoding="utf-8")
    assert text.count("<!-- keys:") == len(SCRIPT["TABLE"].findall(text)), "A marker is broken."
    assert SCRIPT["with_current_tables"](text) == text, "Run `make docs`."


@pytest.mark.parametrize("name", MODELS)
def test_every_key_has_a_description(name):
    described = {
        key
        for model in MODELS[name].__mro__
        if model in MODELS.values()
        for key, text in SCRIPT["descriptions"](model).items()
        if text
    }
    assert described == set(MODELS[name].model_fields)


def test_every_model_is_in_exactly_one_table():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    shown = [name for table in SCRIPT["TABLE"].finditer(text) for name in table[2].split()]
    assert Counter(shown) == Counter(list(MODELS))


def test_a_table_takes_its_defaults_from_the_model():
    table = SCRIPT["with_current_tables"]("<!-- keys: StudyFile -->\nold\n<!-- end of keys -->")
    assert "\nold\n" not in table
    for row in ("`fmr` | `[1e-3]`", "`data` | required", "`name` | the file's name"):
        assert f"| {row} |" in table
