# Farebrother et al. 2024, online: four heads on the textbook agent, one game a run.
preset: dqn
head: {kind: hl_gauss}
sweep:
  head.kind: [hl_gauss, c51, two_hot, mse]
  env.games: [battle_zone, double_dunk, name_this_game, phoenix, qbert]
  run.seed: [0, 1, 2]
