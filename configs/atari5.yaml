# One network on the five games of Atari-5, for a GPU with about 16 cores.
# The laptop's recipe, with a wider torso, more samples a step and, for a long run, a longer horizon.
preset: pong
run: {steps: 50_000_000}
env: {games: atari5}
explore: {steps: 200_000}
replay: {capacity: 5_000_000, warmup: 20_000, samples_per_step: 8, gamma: 0.99}
learner: {batch_size: 512, lr: 1e-3, target_updates: 200}
network: {width: 3}
