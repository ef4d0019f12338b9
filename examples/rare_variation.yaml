# Does MvCoM help a rare variation? Synthetic faces, of which 5% are partly covered in training.
#
#   fairsweep sweep examples/rare_variation.yaml
#   python -m benchmarks.rare_variation            # the same, then the rare class's own error
#
# docs/results.md has the cost and the results.
name: rare-variation

data:
  train: {format: synthetic, identities: 260, occlusion: 0.05, pose: 0, blur: 0}
  meta: {format: synthetic, identities: 60, occlusion: 0.5}
  validation: none
  test:
    covered: {format: synthetic, identities: 150, occlusion: 0.3}

trial:
  backbone: tiny
  image_size: 32
  batch_size: 64
  pretrain: {epochs: 3, head: {name: cosface, scale: 16, margin: 0.35}}
  epochs: 3
  optimizer.lr: 0.03
  head: {name: cosface, scale: 16}
  meta: {name: mvcom, variations: [occluded]}

variants:
  Class margin only: {meta.lr: 0}
  Shuffled residuals: {meta.shuffle: true}
  MvCoM: {}

objectives: [tmr, fpd]
fmr: 1e-2
seeds: [0, 1, 2, 3, 4, 5]
baseline: Class margin only
