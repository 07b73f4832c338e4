# One network on 40 games, for a GPU with about 16 cores.
preset: atari5
run: {steps: 200_000_000, checkpoint_seconds: 600}
env: {games: atari40}
explore: {steps: 50_000}
replay: {capacity: 20_000_000, warmup: 40_000}
