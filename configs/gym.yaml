# Any Gymnasium env with discrete actions. Set env.games, and run.steps to suit it.
run: {steps: 100_000}
env: {games: CartPole-v1}
explore: {share: 0.1}
# Four steps are the most that recordings of three-step runs allow.
replay: {capacity: 100_000, warmup: 2_000, samples_per_step: 8, n_step: 4}
learner:
  batch_size: 256
  optimiser: muon
  lr: 3e-3
  final_lr_scale: 0.05
  adam_eps: 1e-5
  weight_decay: 0.1
  target_updates: 10
