# The textbook agent: Nature CNN, 1-step, uniform replay, batch 32, 8 samples per step.
run: {steps: 50_000_000}
env: {games: pong}
explore: {steps: 250_000}
replay: {capacity: 1_000_000, warmup: 20_000, samples_per_step: 8, n_step: 1, priority_exponent: 0}
learner: {batch_size: 32, target_updates: 2_000, double: false, precision: float32}
head: {kind: mse, v_min: -10, v_max: 10}
network: {kind: nature, dueling: false, center: false}
eval: {steps: 250_000}
