# The demo: ArcFace, DeSCon, MvCoM and both together, on drawn faces. No download, no GPU.
#
#   fairsweep sweep ablation.yaml
#
# The faces are synthetic, so the results show how fairsweep works and nothing about real people.
name: ablation

data:
  train: {format: synthetic, identities: 140}
  meta: 0.15
  # Many people with few images each: it is the people who steady a fairness measure.
  validation: {format: synthetic, identities: 180, imbalance: 1.2, max_images: 5}
  test:
    unseen: {format: synthetic, identities: 240, imbalance: 1.2, max_images: 5}

trial:
  backbone: tiny
  image_size: 24
  batch_size: 64
  pretrain: {epochs: 4, head: {name: cosface, scale: 16, margin: 0.2}}    # shared by every cell
  epochs: 3
  optimizer.lr: 0.03
  augment: [flip, occlusion]
  head: {name: arcface, scale: 16, margin: 0.2}

variants:
  ArcFace: {}
  DeSCon: {pair_loss: descon, weighting: group}
  MvCoM:
    meta: &mvcom {name: mvcom, variations: [group, occlusion]}
  DeSCon + MvCoM: {pair_loss: descon, weighting: group, meta: *mvcom}

search:
  trials: 3
  space:
    optimizer.lr: {low: 0.01, high: 0.1, log: true}      # so that the baseline is tuned too
    pair_loss.sampling: [all, within_group, hard, semi_hard, multi_similarity]
    pair_loss.k: {low: 2, high: 20, log: true}           # K
    pair_loss.weight: {low: 0.1, high: 4, log: true}     # lambda
    meta.alpha: {low: 0.2, high: 0.7}                    # of the class-volume margin
    meta.lr: {low: 0.01, high: 0.3, log: true}           # tau
    meta.inner_lr: {low: 1e-3, high: 0.1, log: true}     # eta

objectives: [tmr, fpd]
fmr: 1e-2
seeds: [0, 1, 2]
baseline: ArcFace
postprocess: [none, score_norm]
compare:                     # the claims. Other verdicts are exploratory
  - {method: DeSCon}
  - {method: MvCoM}
  - {method: ArcFace + score_norm}
