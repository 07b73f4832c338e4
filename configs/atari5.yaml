# An Impala generalist on the five games of Atari-5, for a GPU node.
# Width, discount, priorities, ratio, lr and target copies follow Beyond the Rainbow (Clark et al.).
run: {steps: 50_000_000}
env: {games: atari5}
explore: {steps: 250_000}
replay:
  {capacity: 5_000_000, warmup: 100_000, samples_per_step: 4, gamma: 0.997, priority_exponent: 0.2}
learner: {batch_size: 256, lr: 1e-4, adam_eps: 2e-5, max_grad_norm: 10, target_updates: 500}
head: {bins: 101}
network: {kind: impala, width: 2}
