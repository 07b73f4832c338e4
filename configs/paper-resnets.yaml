# Farebrother et al. 2024, offline: one ResNet on the DQN Replay data of 40 games.
# Import that, and pass data.paths=data/atari40:
#   distrl dataset import gs://rl_unplugged/atari_episodes_ordered --game atari40 --out data/atari40
# Scores also need the ROMs that the data was played on, in env.roms, as docs/offline.md explains.
# The batch, n-step, CQL weight, range and lr are our unconfirmed reading of Kumar et al. 2022.
preset: paper-cql
run: {steps: 5_000_000, checkpoint_seconds: 600}
data: {fraction: 1}
# At this ratio, the budget reads 2 billion transitions: one run of each game.
replay: {capacity: 20_000_000, samples_per_step: 1.25, n_step: 3}
learner: {batch_size: 512, cql: 0.05, lr: 2e-4, precision: auto}
head: {v_min: -20, v_max: 20}
network: {kind: resnet34}
eval: {steps: 250_000}
sweep:
  head.kind: [hl_gauss, c51, mse]
  network.kind: [resnet34, resnet50, resnet101]
