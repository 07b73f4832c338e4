# Farebrother et al. 2024, offline: CQL with four heads, on one game's DQN Replay data.
# Import that, and pass data.paths=data/pong:
#   distrl dataset import gs://rl_unplugged/atari_episodes_ordered --game pong --out data/pong
# From a dataset of several games, choose one with env.games. Some games also need env.roms, as
# docs/offline.md explains.
run: {steps: 6_250_000}
data: {paths: "???", fraction: 0.1}
replay: {capacity: 5_000_000, samples_per_step: 8, n_step: 1, priority_exponent: 0}
learner: {batch_size: 32, cql: 0.1, lr: 6.25e-5, target_updates: 2_000, precision: float32}
head: {v_min: -10, v_max: 10}
network: {kind: nature, dueling: false, center: false}
eval: {steps: 62_500}
sweep:
  head.kind: [hl_gauss, c51, two_hot, mse]
  run.seed: [0, 1, 2]
