# Its records lie in output/, without the weights and embeddings. Never edit either.
output: output
data:
  train: {format: synthetic, identities: 30, groups: 2, max_images: 6}
  validation: 0.3
  meta: 0.15
  test:
    unseen: {format: synthetic, identities: 12}
trial:
  backbone: tiny
  image_size: 8
  batch_size: 16
  epochs: 2
  pretrain: {epochs: 1}
variants:
  Both: {pair_loss: descon, weighting: group, meta: {name: mvcom, variations: [group]}}
  Other: {head: adaface, adapter: gac, pair_loss: triplet, optimizer: adamw, schedule: step, augment: [shift, blur]}
  Diverges: {optimizer.lr: 1e30, pair_loss: multi_similarity, schedule: polynomial}
search:
  trials: 2
  early_stop: {rungs: [0.5], keep: 0.5}
  space:
    pair_loss.k: {low: 2, high: 20, log: true}
fmr: 0.1
baseline: Other
postprocess: [none, dam_like]
