# Farebrother et al. 2024, offline: SARSA against Q-learning targets.
# It needs data.paths, with the same data as paper-cql.
preset: paper-cql
learner: {targets: sarsa}
sweep:
  head.kind: [hl_gauss, mse]
  learner.targets: [q_learning, sarsa]
  run.seed: [0, 1, 2]
