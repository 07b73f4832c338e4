# Chess without search, learnt from positions that it first has Stockfish label. For a laptop.
run: {minutes: 45}
env: {games: chess}
data: {time_share: 0.4}
replay: {capacity: 1_000_000, n_step: 1, priority_exponent: 0}
learner:
  loss_kwargs: {focus: 0.5, ranking: 1}
  batch_size: 256
  optimiser: muon
  lr: 4e-3
  warmup_updates: 20
  final_lr_scale: 0.02
  adam_eps: 1e-8
  weight_decay: 0.05
head: {bins: 32}
network: {width: 2, depth: 2}
eval: {episodes: 30}
