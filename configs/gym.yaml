# Any Gymnasium env with discrete actions. Set env.games, and run.steps to suit it.
run: {steps: 100_000}
env: {games: CartPole-v1}
explore: {share: 0.2}
replay: {capacity: 100_000, warmup: 2_000, samples_per_step: 8}
learner: {batch_size: 128, lr: 1e-3, final_lr_scale: 0.05, target_updates: 50}
