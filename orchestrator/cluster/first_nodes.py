"""Gets the nodes for a sweep's first trial, or says why the cluster will never have them.

Ray's autoscaler does not say which nodes it could start. It only answers requests that wait, so
the way to learn whether the cluster has GPUs is to ask for one.
"""

import logging
import time
from collections.abc import Callable

from ray.util.placement_group import placement_group, remove_placement_group

from analysis.errors import InputError
from orchestrator.cluster.capacity import Request, make_request
from orchestrator.cluster.nodes import Node, live_nodes
from orchestrator.cluster.ray_internals import autoscaler_report
from orchestrator.console import format_hours
from search_spaces.file.schema import Resources

# The first looks may have begun before the request was made.
_REFUSALS_TO_BELIEVE = 3
# A node that has been started takes a while to join, and looks like a refusal meanwhile.
_SECONDS_TO_JOIN = 300
_SECONDS_BETWEEN_LINES = 120

log = logging.getLogger("fairsweep")


def first_nodes(resources: Resources) -> list[Node]:
    """The live nodes, once they can hold a trial."""
    if resources.gpus is None and not any(node.gpus for node in live_nodes()):
        _ask_autoscaler([{"GPU": 1}], "a GPU", lambda nodes: any(n.gpus for n in nodes), resources)

    def holds_a_trial(nodes: list[Node]) -> bool:
        return make_request(resources, nodes).trials_on(nodes) > 0

    request = make_request(resources, live_nodes())
    bundles = [request.bundle] * request.workers
    was_asked = _ask_autoscaler(bundles, str(request), holds_a_trial, resources)
    reminder = Reminder()
    while not holds_a_trial(nodes := live_nodes()):
        if not resources.wait_for_nodes:
            autoscaler = ", and its autoscaler can add no node for that" if was_asked else ""
            raise InputError(f"resources: {request.shortfall(nodes)}{autoscaler}")
        reminder.waiting_for(request)
        time.sleep(1)
    return nodes


class Reminder:
    """Says what the sweep waits for: at once, and then every few minutes."""

    def __init__(self) -> None:
        self._since = self._due = time.monotonic()

    def waiting_for(self, needed: Request | str, failure: str = "") -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due, waited = now + _SECONDS_BETWEEN_LINES, now - self._since
        so_far = f", for {format_hours(waited / 3600)} so far" if waited >= 60 else ""
        why = f" The autoscaler could not start one: {failure.strip()[:300]}" if failure else ""
        log.info(f"Waiting for nodes that can hold {needed}{so_far}.{why}")


def _ask_autoscaler(
    bundles: list[dict[str, float]],
    needed: str,
    suffice: Callable[[list[Node]], bool],
    resources: Resources,
) -> bool:
    """Ask until the nodes suffice or it refuses. Returns whether there was one to ask."""
    if suffice(live_nodes()) or autoscaler_report() is None:
        return False
    log.info(f"Asking the autoscaler for {needed}.")
    group, reminder = placement_group(bundles), Reminder()
    look, refusals, failure = 0.0, 0, ""
    looked_at = trust_from = time.monotonic()
    try:
        while not suffice(live_nodes()) and (report := autoscaler_report(group)):
            now, failure = time.monotonic(), report.failure or failure
            if report.look != look:
                look, looked_at, refusals = report.look, now, refusals + 1 if report.refuses else 0
            if report.is_launching or report.failure:
                trust_from = now + (
                    0 if report.refuses and not report.failure else _SECONDS_TO_JOIN
                )
                reminder.waiting_for(needed, failure)
            if refusals >= _REFUSALS_TO_BELIEVE and now >= trust_from:
                break
            if now - looked_at > 60 * resources.stall_minutes:
                raise InputError(
                    f"Ray's autoscaler has not answered a request for {needed} in "
                    f"{resources.stall_minutes:g} minute(s). `ray status` shows its state."
                )
            time.sleep(0.5)
    finally:
        remove_placement_group(group)
    return True
