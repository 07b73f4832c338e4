# Farebrother et al. 2024: HL-Gauss and MSE, with and without sticky actions.
preset: paper-heads
sweep:
  head.kind: [hl_gauss, mse]
  env.sticky: [0.25, 0]
  env.games: [battle_zone, double_dunk, name_this_game, phoenix, qbert]
  run.seed: [0, 1, 2]
