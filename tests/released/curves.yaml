# The recipes whose loss curves curves.json holds. They are mild, so that rounding does not grow.
data:
  train: {format: synthetic, identities: 36, groups: 2, min_images: 3, max_images: 6}
  validation: 0.2
  meta: 0.15
trial:
  backbone: {name: tiny, embedding_size: 16, dropout: 0.1}
  image_size: 16
  epochs: 3
  batch_size: 32
  optimizer.lr: 0.01
  head: {name: arcface, scale: 16, margin: 0.2}
  augment: [flip, shift, blur, occlusion]
variants:
  ArcFace: {}
  DeSCon: {pair_loss: {name: descon, sampling: hard, k: 4}, weighting: group}
  MvCoM: {meta: {name: mvcom, variations: [group, occlusion]}}
  Staged: {pretrain: {epochs: 2, optimizer.lr: 0.01, head: {name: cosface, scale: 16, margin: 0.2}}}
fmr: 0.1
