import json

import pytest

from analysis.errors import InputError
from orchestrator.commands import methods
from tests.support import ROOT
from trainers import registry


def test_an_unknown_method_gets_the_nearest_name():
    with pytest.raises(InputError, match="magface"):
        methods.run("magfase", as_json=False)


def test_methods_lists_every_component_with_its_defaults(capsys):
    methods.run(None, as_json=True)
    listed = {(each["kind"], each["name"]): each for each in json.loads(capsys.readouterr().out)}
    built_in = {(kind, c.name) for kind, entry in registry.KINDS.items() for c in entry.built_in}
    assert built_in < listed.keys()
    assert listed["pair_loss", "descon"]["defaults"]["k"] == 10
    assert "groups at test time" in listed["adapter", "gac"]["needs"]
    methods.run("ArcFace", as_json=False)
    assert "margin 0.5" in capsys.readouterr().out


def test_the_page_of_components_is_current():
    assert (ROOT / "docs/components.md").read_text() == methods.page() + "\n", "run `make docs`"
