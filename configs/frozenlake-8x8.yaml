# Tabular Q-learning on the slippery 8x8 FrozenLake.
preset: frozenlake-slippery
run: {steps: 10_000_000}
env: {games: FrozenLake8x8-v1}
