# Farebrother et al. 2024: one network on all variants of a game, here by Q-learning.
# Exploration, priorities and batch follow Ape-X (Horgan et al. 2018).
run: {steps: 400_000_000, checkpoint_seconds: 600}
env: {games: asteroids_variants}
explore: {kind: ladder, steps: 250_000}
replay: {capacity: 20_000_000, warmup: 400_000, priority_exponent: 0.6}
learner: {batch_size: 512, lr: 2e-4, adam_eps: 2e-5, max_grad_norm: 10}
head: {v_min: -10, v_max: 10}
network: {kind: impala}
sweep:
  head.kind: [hl_gauss, mse]
  network.kind: [impala, resnet18, resnet34, resnet50, resnet101]
  env.games: [asteroids_variants, space_invaders_variants]
