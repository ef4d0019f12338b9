"""How stable a front is under resampling, and its hypervolume."""

import moocore
import numpy as np

from analysis.fronts.front import Front, on_own_front
from analysis.measures.fairness import Array
from analysis.measures.metrics import METRICS
from analysis.results.columns import CONFIGURATION, GROUPS_BELOW_FLOOR, RAW
from analysis.uncertainty.resampling import DRAWS
from analysis.verdicts.final_runs import FinalRuns, Finals, shared_seeds


def front_chances(front: Front, finals: Finals) -> dict[tuple[str, str], float]:
    """By configuration and post-processing, the share of resamples in which it is on the front.

    Identities are bootstrapped, and seed noise is added: what a seed does to one configuration and
    not to all, pooled over them. `front` must be on the data set that chose it.
    """
    columns = list(dict.fromkeys([*front.objectives, "tmr"]))
    points = front.distinct.set_index(CONFIGURATION, drop=False)
    found = {(r.config, r.postprocess): r for r in finals.values() if r.dataset == front.dataset}
    if not (keys := [key for key in points.index if key in found]):
        return {}
    # [seed, column, 1 + replicates]
    samples = [
        np.stack([found[key].samples(name, list(found[key].by_seed)) for name in columns], axis=1)
        for key in keys
    ]
    trained = [found[key] for key in keys if key[1] == RAW and not found[key].is_fixed]
    seed_noise = _seed_noise(trained, columns)
    drawn = []
    for (config, label), own in zip(keys, samples, strict=True):
        mean = own.mean(axis=0)
        # Post-processings of one configuration share its seeds' luck.
        luck = np.random.default_rng(list(config.encode())).standard_normal(mean[:, 1:].shape)
        luck *= 0 if found[config, label].is_fixed else seed_noise[:, None] / np.sqrt(len(own))
        drawn.append(mean[:, :1] + _centred(mean[:, 1:]) + luck)
    worlds = np.array(drawn).transpose(2, 0, 1)
    # A floor is a share of the baseline's TMR, or else of the best, and moves with it.
    tmr, points = worlds[..., columns.index("tmr")], points.loc[keys]
    floors = points["min_tmr"].fillna(0).mask(points[GROUPS_BELOW_FLOOR].notna(), np.inf)
    best = int(tmr.mean(axis=0).argmax())
    baselines = (finals.get((front.dataset, name, RAW)) for name in points["baseline"].fillna(""))
    places = {key: index for index, key in enumerate(keys)}
    setting = tmr[:, [places.get((runs.config, RAW), best) if runs else best for runs in baselines]]
    floor = floors.to_numpy(float) * setting / setting.mean(axis=0).clip(min=1e-12)
    worlds = np.where((tmr < floor)[..., None], np.nan, worlds[..., : len(front.objectives)])
    worlds += front.shifts_of(points).to_numpy()
    directions, postprocess = list(front.objectives.values()), np.array([key[1] for key in keys])
    counts = sum(on_own_front(world, directions, postprocess) for world in worlds)
    return dict(zip(keys, (np.asarray(counts) / (2 * DRAWS)).tolist(), strict=True))


def _seed_noise(configurations: list[FinalRuns], columns: list[str]) -> Array:
    """For each column, the standard deviation of the configuration-by-seed interaction."""
    seeds = shared_seeds(configurations) if configurations else []
    if len(seeds) < 2 or len(configurations) < 2:
        return np.zeros(len(columns))
    values = np.ma.masked_invalid(
        [[runs.samples(name, seeds)[:, 0] for runs in configurations] for name in columns]
    )
    variances = (values - values.mean(axis=1, keepdims=True)).var(axis=2, ddof=1)
    return np.sqrt(np.ma.filled(variances.sum(axis=1) / (len(configurations) - 1), 0))


def _centred(replicates: Array) -> Array:
    """Without the upward bias that noise gives a differential. An undefined draw adds nothing."""
    masked = np.ma.masked_invalid(replicates)
    return (masked - masked.mean(axis=1, keepdims=True)).filled(0)


def hypervolume(front: Front) -> float | None:
    """The share of the unit box that the members dominate. An unbounded ratio x counts as 1 / x."""
    members = front.members
    members = (members[list(front.objectives)] + front.shifts_of(members)).dropna()
    if members.empty:
        return None
    gains = []
    for name, higher in front.objectives.items():
        values = members[name].to_numpy(float)
        is_ratio = np.isinf(METRICS[name].bounds[1])
        gains.append(1 / values.clip(min=1) if is_ratio else values if higher else 1 - values)
    # moocore wants at least two columns.
    box = np.column_stack([*gains, np.ones(len(members))])
    return float(moocore.hypervolume(box, ref=np.zeros(box.shape[1]), maximise=True))
