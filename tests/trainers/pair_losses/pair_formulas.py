"""The pair losses as they are defined, one sample at a time. Nothing here imports the trainers."""

import torch


def cosine(a, b):
    return a @ b / (a.norm() * b.norm())


def _per_anchor(features, batch, loss, within_group=False):
    """`loss(positives, negatives)` gets an anchor's cosines, and returns None for no loss."""
    identity, group, losses = batch.identity.tolist(), batch.group.tolist(), []
    for a, anchor in enumerate(features):
        positives, negatives = [], []
        for b, other in enumerate(features):
            if identity[a] == identity[b]:
                if a != b:
                    positives.append(cosine(anchor, other))
            elif group[a] == group[b] or not within_group:
                negatives.append(cosine(anchor, other))
        value = loss(positives, negatives) if positives and negatives else None
        losses.append(0 * anchor.sum() if value is None else value)
    return torch.stack(losses)


def descon(features, batch, scale=64, sampling="hard", k=10, window=0.1):
    def loss(positives, negatives):
        hardest = min(positives)
        if sampling == "hard":
            negatives = sorted(negatives, reverse=True)[:k]
        if sampling == "multi_similarity":
            negatives = [n for n in negatives if n > hardest - window]
        if sampling == "semi_hard":
            negatives = [n for n in negatives if hardest - window < n < hardest]
        if not negatives:
            return None
        denominator = sum((scale * c).exp() for c in positives + negatives)
        return denominator.log() - scale * sum(positives) / len(positives)

    return _per_anchor(features, batch, loss, within_group=sampling != "all")


def triplet(features, batch, margin=0.2):
    def loss(positives, negatives):
        value = 2 * (max(negatives) - min(positives)) + margin
        return value if value > 0 else None

    return _per_anchor(features, batch, loss)


def multi_similarity(features, batch, alpha=2, beta=40, base=0.5, window=0.1):
    def loss(positives, negatives):
        pushed = [n for n in negatives if n > min(positives) - window]
        pulled = [p for p in positives if p < max(negatives) + window]
        if not pushed or not pulled:
            return None
        pull = (1 + sum((-alpha * (p - base)).exp() for p in pulled)).log() / alpha
        return pull + (1 + sum((beta * (n - base)).exp() for n in pushed)).log() / beta

    return _per_anchor(features, batch, loss)
