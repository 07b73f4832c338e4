# Farebrother et al. 2024, robotic manipulation: a Q-Transformer of about 60M parameters, on images.
# The size, the 500,000 episodes and the two heads are the paper's. The task, the budget and the
# optimiser's settings are ours. Make the data once: `distrl dataset make paper-robot`.
run: {steps: 300_000}
env:
  games: robot
  kwargs: {camera: true, bins: 256}
data: {size: 500_000}
replay: {capacity: 500_000, samples_per_step: 8, n_step: 3, gamma: 0.98, priority_exponent: 0}
learner:
  loss_kwargs: {skip_dimensions: true}
  cql: 1
  batch_size: 256
  optimiser: adamw
  lr: 1e-4
  warmup_updates: 1_000
  adam_eps: 1e-8
  weight_decay: 0.01
  target_updates: 200
  double: false
head: {bins: 26, v_min: -0.15, v_max: 1.15}
network:
  width: 12
  depth: 8
  dueling: false
  kwargs: {heads: 12}
eval: {episodes: 100, steps: 10_000}
sweep:
  head.kind: [hl_gauss, mse]
  learner.lr: [3e-5, 1e-4, 3e-4]
