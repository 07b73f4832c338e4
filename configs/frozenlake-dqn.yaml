# The dry FrozenLake through actors, the replay service and an HL-Gauss learner.
run: {steps: 40_000}
env: {games: FrozenLake-v1, kwargs: {is_slippery: false}}
explore: {end: 0.05, share: 0.8}
# One step: longer returns would mix the exploring policy's value into Q*.
replay: {capacity: 40_000, warmup: 2_000, samples_per_step: 8, n_step: 1}
learner: {optimiser: muon, lr: 3e-3, adam_eps: 1e-7, final_lr_scale: 0.05, target_updates: 50}
# Bins 0.01 apart, so that even a one-hot target can tell a step of discounting.
head: {v_min: -0.1, v_max: 1.1, bins: 121}
