# Farebrother et al. 2024: Impala with 1 to 8 SoftMoE experts.
preset: paper-heads
network: {kind: impala, experts: 8}
sweep:
  head.kind: [hl_gauss, mse]
  network.experts: [1, 2, 4, 8]
  env.games: [battle_zone, double_dunk, name_this_game, phoenix, qbert]
  run.seed: [0, 1, 2]
