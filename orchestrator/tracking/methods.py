"""The method that a run belongs to, by which MLflow's views group and colour it."""

from analysis.report.style import GREY, series_styles
from search_spaces.study import Study

METHOD_TAG, _COLOUR_TAG = "method", "mlflow.runColor"
# MLflow can group by two tags, but then cuts off the group's name.
ROLE_AND_METHOD_TAG = "role_and_method"
# A stage serves several methods, and so belongs to none.
STAGE_TAGS = {METHOD_TAG: "Pre-training", _COLOUR_TAG: GREY}
# The share of white in a pale colour.
_PALENESS = 0.65


def method_tags(study: Study, cell: str, pale: bool = False) -> dict[str, str]:
    """A cell's method is its variant. MLflow has one marker, so paleness is what sets runs back."""
    methods = {each.name: each.variant or each.name for each in study.cells}
    methods |= {name: name for name in study.references}
    colour = series_styles(list(dict.fromkeys(methods.values())))[methods[cell]][0]
    if pale:
        channels = (round(c + (255 - c) * _PALENESS) for c in bytes.fromhex(colour[1:]))
        colour = f"#{bytes(channels).hex().upper()}"
    return {METHOD_TAG: methods[cell], _COLOUR_TAG: colour}
