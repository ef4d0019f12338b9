"""Writes the methods' manuals from their docstrings: `python docs/write_components.py`.

It writes all of components.md. In methods.md it rewrites what stands between a marker such as
`<!-- method: pair_loss descon -->` and `<!-- end of method -->`.
"""

import re
from itertools import groupby
from pathlib import Path

from orchestrator.commands.methods import Method, all_methods

DOCS = Path(__file__).parent
SECTION = re.compile(r"(<!-- method: (\w+) (\w+) -->\n).*?(<!-- end of method -->)", re.DOTALL)

INTRODUCTION = """\
# Components

The paper, formula and settings of every built-in component and post-processor.
`fairsweep methods NAME` prints the same text. `make docs` writes this page from the classes'
docstrings, so edit those.

A [study file](study-file.md) chooses a component by its kind and name, as `head: arcface`, and sets
a setting as `head.margin: 0.3`. [Methods](methods.md) shows how the kinds combine into a training
step. A name that ends in `_like` is [our stand-in](comparators.md#what-has-been-verified)."""

KINDS = {
    "backbone": "The network that maps a face to an embedding.",
    "adapter": (
        "A method that wraps the backbone, to change the network or to read its feature map. Its\n"
        "added loss is logged as `train/adapter_loss`. Its training-only layers start afresh\n"
        "after a `pretrain` stage."
    ),
    "head": (
        "The classification loss over training identities. Unless its formula says otherwise, a\n"
        "head is the cross-entropy of the logits s cos θ_k, where θ_k is the angle between the\n"
        "embedding f and the centre of class k. The formula gives the logit that replaces the\n"
        "target class's, whose angle is θ. For `sample_rate`, see\n"
        "[large heads](performance.md#large-heads)."
    ),
    "pair_loss": "A loss on the pairs within a batch, added to the head's loss for each anchor.",
    "weighting": "A factor on each sample's loss.",
    "meta": "A meta-learner, which sets each sample's margin or weight by looking one step ahead.",
    "optimizer": "The optimiser of the backbone, the adapter and the head.",
    "schedule": "How the learning rate changes. It is updated at every step.",
    "sampler": "Which images make up each batch.",
    "augment": "Random changes to training images. A trial takes a list of them.",
    "postprocess": (
        "A change to a trained model's scores. [Post-processing](postprocessing.md) says what it\n"
        "is fitted on, and where we differ from the authors' code."
    ),
}


def manual(method: Method) -> str:
    """One method's summary, paper, formula and table of settings."""
    paragraphs = [method.summary]
    if method.paper:
        paragraphs.append(f"**Paper:** {method.paper}")
    if method.details:
        paragraphs.append(_with_fenced_formulas(method.details))
    if method.needs:
        paragraphs.append(f"**Needs:** {', '.join(method.needs)}.")
    if method.defaults:
        rows = (
            f"| `{setting}` | {method.values(setting)} | {description} |"
            for setting, description in method.descriptions.items()
        )
        paragraphs.append("\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join(paragraphs)


def _with_fenced_formulas(details: str) -> str:
    """After a list, Markdown would read an indented block as part of the last item."""
    return "\n\n".join(
        f"```text\n{re.sub(r'(?m)^    ', '', part)}\n```" if part.startswith("    ") else part
        for part in details.split("\n\n")
    )


def pages() -> dict[Path, str]:
    """What each page should hold."""
    methods = {(method.kind, method.name): method for method in all_methods()}
    index, sections, seen = ["| Kind | Names |", "|---|---|"], [], set()
    for kind, own in groupby(methods.values(), lambda method: method.kind):
        sections += [f"## `{kind}`", KINDS[kind]]
        links = []
        for method in own:
            # An adapter and a head can share a name, and headings must differ.
            heading = f"{method.name} {kind}" if method.name in seen else method.name
            seen.add(method.name)
            links.append(f"[`{method.name}`](#{heading.replace(' ', '-')})")
            sections += [f"### {heading}", manual(method)]
        index.append(f"| [`{kind}`](#{kind}) | {', '.join(links)} |")

    def section(match: re.Match[str]) -> str:
        return f"{match[1]}\n{manual(methods[match[2], match[3]])}\n\n{match[4]}"

    guide = DOCS / "methods.md"
    return {
        DOCS / "components.md": "\n\n".join([INTRODUCTION, "\n".join(index), *sections]) + "\n",
        guide: SECTION.sub(section, guide.read_text(encoding="utf-8")),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
