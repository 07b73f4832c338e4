# Tabular Q-learning on the slippery 4x4 FrozenLake.
preset: frozenlake
run: {steps: 2_000_000}
env: {kwargs: {is_slippery: true}}
explore: {end: 0.2, share: 0.3}
tabular: {lr: 0.2, final_lr: 0.0005}
