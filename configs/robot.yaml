# Q-Transformer on Fetch's pick-and-place, from the data of a noisy controller. For a laptop.
run: {minutes: 15}
env: {games: robot}
data: {time_share: 0.3}
replay: {capacity: 1_000_000, n_step: 3, gamma: 0.95, priority_exponent: 0}
learner:
  cql: 0.3
  batch_size: 256
  optimiser: muon
  lr: 3e-3
  warmup_updates: 50
  final_lr_scale: 0.02
  adam_eps: 1e-8
  weight_decay: 0.05
  target_updates: 50
  double: false
head: {bins: 26}
network: {width: 1, depth: 3, kwargs: {heads: 1}}
eval: {episodes: 20}
