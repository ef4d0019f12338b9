# Does MvCoM help a rare variation? Synthetic faces, of which 5% are partly covered in training.
# The network fits its training set, so a margin works as a weight on a sample.
#
#   fairsweep sweep examples/rare_variation.yaml
#   python -m benchmarks.rare_variation            # the same, then the rare class's own error
#
# docs/results.md has the results.
name: rare-variation

data:
  train: {format: synthetic, identities: 200, occlusion: 0.05, pose: 0, blur: 0}
  meta: {format: synthetic, identities: 60, occlusion: 0.5, pose: 0, blur: 0}
  validation: none
  test:
    covered: {format: synthetic, identities: 300, occlusion: 0.3, pose: 0, blur: 0, seed: 1}

trial:
  backbone: tiny
  image_size: 16
  batch_size: 64
  pretrain: {epochs: 12, head: {name: cosface, scale: 16, margin: 0.35}}
  epochs: 8
  optimizer.lr: 0.1
  head: {name: cosface, scale: 16}
  head.initial_centres: unit_means           # as in the runs that docs/results.md reports
  meta: {name: mvcom, variations: [occluded]}

variants:
  Class margin only: {meta.lr: 0}
  MvCoM: {}
  MvCoM shuffled: {meta.shuffle: true}
  Lagged: {meta.form: lagged}
  Exact: {meta.form: per_variation}
  Small residuals:
    meta: &small {form: per_variation, lr: 0.03, max_residual: 0.1, classifier_lr: 1e-3, inner_lr: none}
  Small residuals shuffled:
    meta: {<<: *small, shuffle: true}

objectives: [tmr, fpd]
fmr: 1e-2
# The gain is about as large as its spread between seeds, so a handful would not size it.
seeds: [20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
        32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43]
baseline: Class margin only
