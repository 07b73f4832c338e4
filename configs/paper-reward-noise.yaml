# Farebrother et al. 2024, offline: CQL on noisy rewards.
# It needs data.paths, with the same data as paper-cql.
preset: paper-cql
data: {reward_noise: 0.1}
# Noise adds 50 times its size to every value, so the range, with bins as wide as before, grows too.
head: {v_max: 15, bins: 64}
sweep:
  head.kind: [hl_gauss, mse]
  noise:
    - {data.reward_noise: 0.1, head.v_max: 15, head.bins: 64}
    - {data.reward_noise: 0.3, head.v_max: 25, head.bins: 89}
    - {data.reward_noise: 1, head.v_max: 60, head.bins: 179}
  run.seed: [0, 1, 2]
