# Farebrother et al. 2024, offline: SARSA against Q-learning targets. Needs data.paths.
preset: paper-cql
learner: {targets: sarsa}
sweep:
  head.kind: [hl_gauss, mse]
  learner.targets: [q_learning, sarsa]
  run.seed: [0, 1, 2]
