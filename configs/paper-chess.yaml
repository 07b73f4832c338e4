# Farebrother et al. 2024, chess: the network of Ruoss et al. 2024, with a pass for each move, at
# about 9M, 136M and 270M parameters. Their MLPs are gated, which adds a third to a layer's
# parameters, so ours have a third more layers. Give it games with env.kwargs.pgn.
run: {steps: 10_000_000}
env:
  games: chess
  kwargs: {depth: 10, best_depth: 0, tactics: 0}
data: {size: 530_000_000}
replay: {capacity: 10_000_000, n_step: 1, samples_per_step: 8, priority_exponent: 0}
learner: {loss: sampled_distillation, batch_size: 4096, lr: 1e-4, adam_eps: 1e-8}
head: {bins: 128, v_min: 0, v_max: 1}
network:
  width: 4
  depth: 11
  kwargs: {form: pass_per_move, heads: 8, recompute: true}
eval: {episodes: 30, steps: 100_000}
sweep:
  head.kind: [hl_gauss, one_hot]
  size:
    - {network.width: 4, network.depth: 11}
    - {network.width: 16, network.depth: 11}
    - {network.width: 16, network.depth: 21}
