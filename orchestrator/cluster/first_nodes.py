"""Gets the nodes for a sweep's first trial, or says why the cluster will never have them.

Ray's autoscaler does not say which nodes it could start. It only answers requests that wait, so
the way to learn whether the cluster has GPUs is to ask for one.
"""

import logging
import time
from collections.abc import Callable, Collection

from ray.util.placement_group import placement_group, remove_placement_group

from analysis.errors import ClusterError, InputError
from orchestrator.cluster.capacity import Request, make_request, shortfall
from orchestrator.cluster.nodes import Node, live_nodes
from orchestrator.cluster.ray_internals import AutoscalerReport, autoscaler_report
from orchestrator.console import format_hours
from search_spaces.file.schema import Resources

# The first looks may have begun before the request was made.
_REFUSALS_TO_BELIEVE = 3
# A node that has been started takes a while to join, and looks like a refusal meanwhile.
_SECONDS_TO_JOIN = 300
_SECONDS_BETWEEN_LINES = 120
# How many times `stall_minutes` an autoscaler gets, while it keeps trying to start a node.
_LIMITS_TO_LAUNCH = 6

log = logging.getLogger("fairsweep")


def first_nodes(resources: Resources) -> list[Node]:
    """The live nodes, once they can hold a trial."""
    if resources.gpus is None:
        _ask_autoscaler([{"CPU": 1, "GPU": 1}], "a GPU", _hold_a_gpu_worker, resources)

    def holds_a_trial(nodes: list[Node]) -> bool:
        return make_request(resources, nodes).trials_on(nodes) > 0

    request = make_request(resources, live_nodes())
    bundles = [request.bundle] * request.workers
    was_asked = _ask_autoscaler(bundles, str(request), holds_a_trial, resources)
    wait = NodeWait(resources)
    while not holds_a_trial(nodes := live_nodes()):
        if not resources.wait_for_nodes:
            autoscaler = ", and its autoscaler can add no node for that" if was_asked else ""
            raise InputError(f"resources: {shortfall(request, nodes)}{autoscaler}")
        wait.go_on(request, nodes, autoscaler_report())
        time.sleep(1)
    return nodes


class NodeWait:
    """A wait for nodes, which is said every few minutes, and ends the sweep if none comes."""

    def __init__(self, resources: Resources) -> None:
        self._resources, self._failure = resources, ""
        self._since = self._due = self._hoped_at = time.monotonic()

    def go_on(
        self, needed: Request | str, nodes: Collection[Node], report: AutoscalerReport | None
    ) -> None:
        """Call it again and again while `nodes` do not hold what is needed."""
        now, limit = time.monotonic(), 60 * self._resources.stall_minutes
        if report is not None and (report.is_launching or report.failure):
            self._hoped_at, self._failure = now, report.failure.strip()[:300] or self._failure
        why = f" The autoscaler could not start one: {self._failure}" if self._failure else ""
        waited = format_hours((now - self._since) / 3600)
        is_hopeless = now - self._hoped_at > limit or now - self._since > _LIMITS_TO_LAUNCH * limit
        if is_hopeless and not self._resources.wait_for_nodes:
            raise ClusterError(
                f"the sweep stopped after waiting {waited}: {shortfall(needed, nodes)}. Run the "
                f"same command to go on, or set `resources.wait_for_nodes: true` to wait.{why}"
            )
        if now >= self._due:
            so_far = f", for {waited} so far" if now - self._since >= 60 else ""
            doing = "Waiting for" if report is None else "Asking the autoscaler for"
            log.info(f"{doing} nodes that can hold {needed}{so_far}.{why}")
            self._due = now + _SECONDS_BETWEEN_LINES


def _hold_a_gpu_worker(nodes: list[Node]) -> bool:
    """A head that offers no CPUs trains nothing, whatever GPUs it has."""
    return any(node.gpus and node.cpus for node in nodes)


def _ask_autoscaler(
    bundles: list[dict[str, float]],
    needed: str,
    suffice: Callable[[list[Node]], bool],
    resources: Resources,
) -> bool:
    """Ask until the nodes suffice or it refuses. Returns whether there was one to ask."""
    if suffice(live_nodes()) or autoscaler_report() is None:
        return False
    group, wait = placement_group(bundles), NodeWait(resources)
    look, refusals, trust_from = 0.0, 0, 0.0
    try:
        while not suffice(nodes := live_nodes()) and (report := autoscaler_report(group)):
            if report.look != look:
                look, refusals = report.look, refusals + 1 if report.refuses else 0
            if report.failure or (report.is_launching and not report.refuses):
                trust_from = time.monotonic() + _SECONDS_TO_JOIN
            if refusals >= _REFUSALS_TO_BELIEVE and time.monotonic() >= trust_from:
                break
            wait.go_on(needed, nodes, report)
            time.sleep(0.5)
    finally:
        remove_placement_group(group)
    return True
