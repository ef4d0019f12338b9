"""`fairsweep methods`: the components and their settings. Run as a module, it writes their page."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from analysis.errors import InputError, suggest
from analysis.postprocess.by_name import POSTPROCESSORS
from orchestrator.console import console
from trainers import registry

_NEEDS = {"groups": "training groups", "mated_pairs": "mated batches"}


@dataclass(frozen=True)
class Method:
    kind: str
    name: str
    summary: str
    defaults: dict[str, Any]
    # The names that a setting takes, where it takes one of a few.
    choices: dict[str, list[str]]
    needs: list[str]


def all_methods() -> Iterator[Method]:
    for kind, entry in registry.KINDS.items():
        for component in entry.built_in:
            needs = [text for need, text in _NEEDS.items() if need in component.needs]
            needs += ["groups at test time"] * getattr(component, "routes_by_group", False)
            yield _method(kind, component, component.Settings, needs)
    for method in POSTPROCESSORS.values():
        needs = ["groups at test time"] * method().needs_group_labels
        yield _method("postprocess", method, method, needs)


def run(name: str | None, as_json: bool) -> None:
    methods = list(all_methods())
    wanted = None if name is None else registry.canonical_name(name)
    if not (chosen := [method for method in methods if wanted in (None, method.kind, method.name)]):
        known = dict.fromkeys(each for method in methods for each in (method.kind, method.name))
        raise InputError(f"there is no method or kind called '{name}'. {suggest(str(name), known)}")
    if as_json:
        print(json.dumps([asdict(method) for method in chosen], indent=2))
        return
    for kind, own in groupby(chosen, lambda method: method.kind):
        console.print(f"{kind}:", style="bold")
        for method in own:
            console.print(f"  {method.name:<23}{method.summary}")
            needs = f"Needs {', '.join(method.needs)}." if method.needs else ""
            for line in filter(None, (", ".join(_settings(method, "{}")), needs)):
                console.print(f"{'':25}{line}", style="dim")


def page() -> str:
    lines = [
        "# Components",
        "",
        "What `fairsweep methods` lists, with each setting's default. [Methods](methods.md) and",
        "[Comparators](comparators.md) have the formulas. `make docs` writes this page.",
    ]
    for kind, own in groupby(all_methods(), lambda method: method.kind):
        lines += ["", f"## `{kind}`", "", "| Name | What it does | Settings | Needs |"]
        lines.append("|---|---|---|---|")
        for method in own:
            cells = (method.summary, ", ".join(_settings(method, "`{}`")), ", ".join(method.needs))
            lines.append(f"| `{method.name}` | {' | '.join(cells)} |")
    return "\n".join(lines)


def _method(kind: str, component: Any, settings: type[BaseModel], needs: list[str]) -> Method:
    choices = {
        name: list(get_args(field.annotation))
        for name, field in settings.model_fields.items()
        if get_origin(field.annotation) is Literal
    }
    summary = inspect.cleandoc(component.__doc__).partition("\n")[0]
    return Method(kind, component.name, summary, settings().model_dump(mode="json"), choices, needs)


def _settings(method: Method, name_format: str) -> Iterator[str]:
    for name, default in method.defaults.items():
        text = "none" if default is None else json.dumps(default).replace('"', "")
        others = [choice for choice in method.choices.get(name, ()) if choice != default]
        text = text.removesuffix(".0") + (f" (or {', '.join(others)})" if others else "")
        yield f"{name_format.format(name)} {text}"


if __name__ == "__main__":
    print(page())
