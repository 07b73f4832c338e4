# Farebrother et al. 2024: one network on all variants of a game, here by Q-learning.
preset: atari40
env: {games: asteroids_variants}
head: {v_min: -10, v_max: 10, bins: 51}
network: {kind: impala}
sweep:
  head.kind: [hl_gauss, mse]
  network.kind: [impala, resnet18, resnet34, resnet50, resnet101]
  env.games: [asteroids_variants, space_invaders_variants]
