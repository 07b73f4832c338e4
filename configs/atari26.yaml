# One network on the 26 games of Atari-100k, for 100,000 steps each. For a laptop.
preset: pong
run: {steps: 2_600_000}
env: {games: atari26}
replay: {capacity: 2_600_000, warmup: 26_000}
