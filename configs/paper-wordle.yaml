# Farebrother et al. 2024, Wordle: HL-Gauss and MSE at three CQL weights, at about 125M parameters.
# The size, the weights and the number of updates are the paper's. The other settings are ours.
run: {steps: 20_000}
env: {games: wordle}
data: {size: 1_000_000}
replay: {capacity: 1_000_000, n_step: 1, gamma: 0.99, priority_exponent: 0}
learner:
  cql: 0.1
  loss_kwargs: {temperature: 1, multi_step: false}
  batch_size: 1024
  optimiser: adamw
  lr: 1e-4
  warmup_updates: 500
  adam_eps: 1e-8
  weight_decay: 0.01
  max_grad_norm: 1
  target_updates: 100
  double: false
head: {v_min: -10, v_max: 2}
network: {width: 13, depth: 15, dueling: false, kwargs: {heads: 13}}
eval: {episodes: 1000, steps: 1000}
sweep:
  head.kind: [hl_gauss, mse]
  learner.cql: [0.1, 0.3, 1]
