# CQL on recorded Atari play, with the CPU recipe. Needs data.paths.
run: {steps: 5_000}
data: {paths: "???"}
replay: {capacity: 1_000_000, n_step: 3, gamma: 0.98, priority_exponent: 0}
learner:
  cql: 0.1
  batch_size: 256
  optimiser: muon
  lr: 3e-3
  final_lr_scale: 0.02
  adam_eps: 1e-5
  weight_decay: 0.1
  target_updates: 50
