"""Finds the stored proposals that belong to each cell's search as the study now stands."""

from collections import defaultdict
from typing import NamedTuple

from orchestrator.store.records import Records
from search_spaces.cells.cell import Cell, Values
from search_spaces.study import Study
from trainers.recipe import Recipe


class Point(NamedTuple):
    """Searched values, and the recipe that they give."""

    values: Values
    recipe: Recipe


class ProposalIndex:
    """Assigns stored proposals to cells, reading each new proposal once."""

    def __init__(self, study: Study, records: Records) -> None:
        self._study, self._records = study, records
        self._read = 0
        # Per cell, by recipe: the proposal's number and its point.
        self._own: dict[str, dict[str, tuple[int, Point]]] = defaultdict(dict)
        self._adopted: dict[str, dict[str, tuple[int, Point]]] = defaultdict(dict)

    def points(self, cell: Cell, budget: int) -> list[Point]:
        """The cell's own proposals, then any that fit from searches which no longer exist.

        So renaming a cell or editing its space keeps every trial that still means the same.
        """
        self._catch_up()
        own, adopted = self._own[cell.name], self._adopted[cell.name]
        chosen = [*own.values(), *(entry for trial, entry in adopted.items() if trial not in own)]
        return [point for _, point in sorted(chosen[:budget], key=lambda entry: entry[0])]

    def _catch_up(self) -> None:
        searches = [cell for cell in self._study.cells if cell.space]
        for number, proposal in enumerate(self._records.proposals[self._read :], self._read):
            owners = [cell for cell in searches if cell.key == proposal.search]
            for cell in owners or searches:
                if (values := cell.fit(proposal.values)) is None:
                    continue
                recipe = cell.recipe(values, self._study.search.seed)
                if recipe.id == proposal.trial:
                    found = (self._own if owners else self._adopted)[cell.name]
                    found.setdefault(recipe.id, (number, Point(values, recipe)))
        self._read = len(self._records.proposals)
