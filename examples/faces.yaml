# The tutorial's second study: the main methods on real faces, sized for two CPU cores.
#
#   FACES=/path/to/faces fairsweep sweep examples/faces.yaml
#
# FACES holds train/ and test/, each as <group>/<identity>/<image>, or test/ as RFW.
# docs/tutorial.md has the data, the cost and the results.
name: faces

data:
  train: ${FACES}/train
  validation: 0.3            # with fewer identities, FPD is too noisy to rank anything
  meta: 0.05
  test:
    faces: {path: "${FACES}/test", protocol: all_pairs}

trial:
  backbone: tiny
  image_size: 24
  # The papers' scale 64 and margin 0.5 fail at this size.
  pretrain: {epochs: 8, head: {name: cosface, scale: 16, margin: 0.2}}
  epochs: 3
  sampler: mated             # DeSCon needs it, so every row gets it
  augment: [flip, occlusion]
  head: {name: arcface, scale: 16, margin: 0.2}

variants:
  ArcFace: {}
  CosFace: {head: {name: cosface, margin: 0.2}}
  AdaFace: {head: {name: adaface, margin: 0.2}}
  Group weights: {weighting: group}          # DeSCon without its pair loss
  Pair loss: {pair_loss: {name: descon, sampling: hard}}     # and without its group weights
  DeSCon: {pair_loss: descon, weighting: group}
  MvCoM:
    meta: &mvcom {name: mvcom, variations: [group, occlusion]}
  DeSCon + MvCoM: {pair_loss: {name: descon, sampling: hard}, weighting: group, meta: *mvcom}
  MixFairFace: {adapter: mixfairface, head: {name: cosface, margin: 0.2}}
  CIFP: {head: {name: cifp, margin: 0.2}}

ablate:
  pair_loss.sampling: [all, within_group, hard, semi_hard, multi_similarity]

search:
  trials: 3
  space:
    optimizer.lr: {low: 0.01, high: 0.1, log: true}
    pair_loss.k: {low: 2, high: 40, log: true}
    pair_loss.weight: {low: 0.1, high: 2, log: true}
    meta.alpha: {low: 0.2, high: 0.7}
    meta.lr: {low: 0.03, high: 0.3, log: true}

fmr: 1e-2
seeds: [0, 1, 2, 3]
baseline: ArcFace
compare:                     # the claims. Other verdicts are exploratory
  - {method: "DeSCon, sampling=hard", against: [ArcFace, Group weights]}
  - {method: Pair loss}
  - {method: MvCoM}
postprocess: [none, score_norm]
