# ArcFace against DeSCon on real faces, with a search over DeSCon's sampling, K and lambda.
#
#   FACES=/path/to/faces fairsweep sweep examples/faces.yaml
#
# FACES holds train/<group>/<identity>/<image> and, in RFW's layout, test/.
# docs/results.md describes the data that this was sized for, the cost and the results.
name: faces

data:
  train: ${FACES}/train
  validation: 0.3            # with fewer identities, FPD is too noisy to rank anything
  test:
    faces: ${FACES}/test
    faces_all: {path: "${FACES}/test", protocol: all_pairs}

trial:
  backbone: tiny
  image_size: 32
  epochs: 12
  head: {name: arcface, scale: 16, margin: 0.2}      # the papers' 64 and 0.5 fail at this size

variants:
  ArcFace: {}
  DeSCon: {pair_loss: descon, weighting: group}

search:
  trials: 12
  space:
    pair_loss.sampling: [all, within_group, hard, semi_hard, multi_similarity]
    pair_loss.k: {low: 2, high: 40, log: true}
    pair_loss.weight: {low: 0.1, high: 4, log: true}

fmr: 1e-2
seeds: [0, 1, 2]
baseline: ArcFace
