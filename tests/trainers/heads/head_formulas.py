"""The heads as they are defined, one sample at a time. Nothing here imports the trainers."""

import math

import torch

from tests.trainers.pair_losses.pair_formulas import cosine


def _cross_entropy(logits, own):
    return sum(logit.exp() for logit in logits).log() - logits[own]


def _head(features, centres, identity, scale, lowered):
    """`lowered(cosines, own, row)` gives the target. `scale` may be a function of the row."""
    losses = []
    for row, (feature, own) in enumerate(zip(features, identity.tolist(), strict=True)):
        cosines = [cosine(feature, centre) for centre in centres]
        cosines[own] = lowered(list(cosines), own, row)
        factor = scale(row) if callable(scale) else scale
        losses.append(_cross_entropy([factor * c for c in cosines], own))
    return torch.stack(losses)


def arc(c, margin):
    if c > math.cos(math.pi - margin):
        return c * math.cos(margin) - (1 - c * c).sqrt() * math.sin(margin)
    return c - margin * math.sin(margin)


def softmax(features, centres, identity, scale=64):
    return _head(features, centres, identity, scale, lambda cosines, own, row: cosines[own])


def with_margins(features, centres, identity, margins, form="arcface", scale=64):
    """`margins` has an entry per sample."""

    def lowered(cosines, own, row):
        margin = margins[row]
        return arc(cosines[own], margin) if form == "arcface" else cosines[own] - margin

    return _head(features, centres, identity, scale, lowered)


def centerface(features, weight, bias, means, identity, pull=0.003):
    return torch.stack(
        [
            _cross_entropy([w @ f + b for w, b in zip(weight, bias, strict=True)], own)
            + pull / 2 * ((f - means[own]) ** 2).sum()
            for f, own in zip(features, identity.tolist(), strict=True)
        ]
    )


def sphereface(features, centres, identity, step):
    blend = max(5, 1000 / (1 + 0.12 * step))

    def lowered(cosines, own, row):
        c = cosines[own]
        k = math.floor(4 * math.acos(c.item()) / math.pi)
        return (blend * c + (-1) ** k * (8 * c**4 - 8 * c**2 + 1) - 2 * k) / (1 + blend)

    return _head(features, centres, identity, lambda row: features[row].norm(), lowered)


def magface(features, centres, identity, scale=64):
    norms = [feature.norm().clamp(10, 110) for feature in features]

    def lowered(cosines, own, row):
        c, margin = cosines[own], 0.45 + 0.35 * (norms[row] - 10) / 100
        return (c.acos() + margin).cos() if c > 0 else c

    reward = torch.stack([a / 110**2 + 1 / a for a in norms])
    return _head(features, centres, identity, scale, lowered) + 35 * reward


def curricularface(features, centres, identity, before, scale=64, margin=0.5):
    """The losses, and t as it stands after this batch."""
    owns = identity.tolist()
    targets = [cosine(f, centres[own]) for f, own in zip(features, owns, strict=True)]
    t = 0.99 * before + 0.01 * sum(target.item() for target in targets) / len(owns)
    losses = []
    for feature, own, target in zip(features, owns, targets, strict=True):
        boundary = math.cos(math.acos(target.item()) + margin)
        cosines = [cosine(feature, centre) for centre in centres]
        cosines = [c * (t + c) if c > boundary else c for c in cosines]
        cosines[own] = arc(target, margin)
        losses.append(_cross_entropy([scale * c for c in cosines], own))
    return torch.stack(losses), t


def cifp(features, centres, identity, scale=64, margin=0.35):
    below = {}
    for row, (feature, own) in enumerate(zip(features, identity.tolist(), strict=True)):
        target = cosine(feature, centres[own]).item()
        for k, centre in enumerate(centres):
            if k != own and (c := cosine(feature, centre).item()) <= target:
                below[row, k] = cosine(feature, centre.detach() if c >= target - margin else centre)
    ranked = sorted((c.item() for c in below.values()), reverse=True)
    threshold = ranked[math.ceil(len(ranked) / (len(centres) - 1)) - 1]

    def lowered(cosines, own, row):
        close = [c**2 for (at, _), c in below.items() if at == row and c > threshold]
        factor = 1 + cosine(features[row], centres[own].detach())
        return cosines[own] - margin - factor * (sum(close) / len(close) if close else 0)

    return _head(features, centres, identity, scale, lowered)


def rarity(centres, own, neighbours=100, scale=64):
    others = [cosine(centres[own], c).item() for k, c in enumerate(centres) if k != own]
    closest = sorted(others, reverse=True)[:neighbours]
    return 5.5 / max(1, math.log(sum(math.exp(scale * c) for c in closest)))


def urface(features, centres, identity, parts, margin=30):
    losses = []
    for feature, own in zip(features, identity.tolist(), strict=True):
        pieces = feature.chunk(parts)
        logits = [
            sum(f.norm() * cosine(f, w) for f, w in zip(pieces, c.chunk(parts), strict=True))
            / parts
            for c in centres
        ]
        logits[own] = logits[own] - margin
        penalty = sum(piece.norm() ** 2 for piece in pieces) / parts
        losses.append(_cross_entropy(logits, own) + 0.01 * penalty)
    return torch.stack(losses)


def cosface(features, centres, identity, scale=64, margin=0.4):
    return with_margins(features, centres, identity, [margin] * len(features), "cosface", scale)


def arcface(features, centres, identity, scale=64, margin=0.5):
    return with_margins(features, centres, identity, [margin] * len(features), "arcface", scale)


def adaface_statistics(features, momentum=0.01, mean=20, std=100):
    norms = [min(max(feature.norm().item(), 0.001), 100) for feature in features]
    batch_mean = sum(norms) / len(norms)
    batch_std = math.sqrt(sum((norm - batch_mean) ** 2 for norm in norms) / (len(norms) - 1))
    return (
        norms,
        momentum * batch_mean + (1 - momentum) * mean,
        momentum * batch_std + (1 - momentum) * std,
    )


def adaface(features, centres, identity, scale=64, margin=0.4, concentration=0.333, **averages):
    norms, mean, std = adaface_statistics(features, **averages)

    def lowered(cosines, own, row):
        c = cosines[own]
        z = min(max(concentration * (norms[row] - mean) / (std + 0.001), -1), 1)
        return (c.acos() - margin * z).clamp(0.001, math.pi - 0.001).cos() - margin * (1 + z)

    return _head(features, centres, identity, scale, lowered)
