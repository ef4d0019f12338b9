# The demo: ArcFace against DeSCon on drawn faces. It needs no download and no GPU.
#
#   make demo        or        python -m orchestrator.sweep ablation.yaml
#
# The faces are synthetic, so the results show how fairsweep works and nothing about real people.
name: ablation

data:
  train: {format: synthetic, identities: 300}
  validation: 0.3
  test:
    unseen: {format: synthetic, identities: 120}

trial:
  backbone: tiny
  image_size: 32
  epochs: 6
  batch_size: 64
  head: {name: arcface, scale: 16, margin: 0.2}

variants:
  ArcFace: {}
  DeSCon: {pair_loss: descon, weighting: group}

search:
  trials: 5
  space:
    optimizer.lr: {low: 0.03, high: 0.3, log: true}      # so that the baseline is tuned too
    pair_loss.sampling: [all, within_group, hard, semi_hard, multi_similarity]
    pair_loss.k: {low: 2, high: 20, log: true}           # K
    pair_loss.weight: {low: 0.1, high: 4, log: true}     # lambda

objectives: [tmr, fpd]
fmr: 1e-2
seeds: [0, 1]
baseline: ArcFace
