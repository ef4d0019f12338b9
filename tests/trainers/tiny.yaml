# The smallest study that can train any component. Tests override keys of its trial.
data:
  train: {format: synthetic, identities: 24, min_images: 3, max_images: 6}
  validation: none
  test:
    unseen: {format: synthetic, identities: 12}

trial:
  backbone: tiny
  backbone.embedding_size: 8
  image_size: 8
  epochs: 2
  batch_size: 24
