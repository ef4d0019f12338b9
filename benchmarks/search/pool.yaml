# The pool of configurations whose learning curves the search benchmark replays.
# The schedule is the DeSCon paper's: the rate falls tenfold at 40% and at two thirds of the run.
name: search-pool

data:
  train: ${FACES}/train
  validation: 0.3

trial:
  backbone: tiny
  image_size: 16
  epochs: 9
  schedule: step
  head: {name: arcface, scale: 16, margin: 0.2}
  pair_loss: descon
  weighting: group

search:
  trials: 100
  sampler: random
  space:
    optimizer.lr: {low: 3e-3, high: 1, log: true}
    head.scale: {low: 4, high: 64, log: true}
    pair_loss.sampling: [all, within_group, hard]
    pair_loss.weight: {low: 0.1, high: 4, log: true}

fmr: 1e-2
