# Tabular Q-learning on the dry 4x4 FrozenLake, as a single Ray actor.
run: {agent: tabular, steps: 200_000}
env: {games: FrozenLake-v1, kwargs: {is_slippery: false}}
explore: {share: 0.5}
tabular: {lr: 0.1}
