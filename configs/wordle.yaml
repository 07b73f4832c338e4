# Wordle, letter by letter, learnt offline from scripted games that it first makes. For a laptop.
run: {minutes: 20}
env: {games: wordle}
data: {time_share: 0.15}
replay: {capacity: 1_000_000, n_step: 1, gamma: 1, priority_exponent: 0}
learner:
  cql: 1
  batch_size: 128
  optimiser: muon
  lr: 3e-3
  warmup_updates: 20
  final_lr_scale: 0.02
  adam_eps: 1e-8
  weight_decay: 0.05
  target_updates: 1
head: {bins: 16}
network: {width: 3, depth: 2}
eval: {episodes: 200}
