# One game, tuned for wall-clock on a CPU.
run: {minutes: 10}
env: {games: pong}
explore: {steps: 15_000}
replay: {capacity: 200_000, warmup: 4_000, samples_per_step: 4, n_step: 5, gamma: 0.98}
learner: {batch_size: 128, optimiser: muon, lr: 2e-3, adam_eps: 1e-5, final_lr_scale: 0.02, target_updates: 50}
