# One game, tuned for wall-clock on a CPU.
run: {minutes: 10}
env: {games: pong}
explore: {steps: 15_000, repeat: 4}
replay: {capacity: 200_000, warmup: 4_000, gamma: 0.98, stop_at_life_loss: true}
learner:
  batch_size: 256
  optimiser: muon
  lr: 3e-3
  final_lr_scale: 0.02
  adam_eps: 1e-5
  weight_decay: 0.1
  target_updates: 50
