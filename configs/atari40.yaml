# A ResNet-50 generalist on 40 games, for a GPU node or a cluster.
# Exploration, priorities and batch follow Ape-X (Horgan et al. 2018).
preset: atari5
run: {steps: 400_000_000, checkpoint_seconds: 600}
env: {games: atari40}
explore: {kind: ladder}
replay: {capacity: 20_000_000, warmup: 400_000, gamma: 0.99, priority_exponent: 0.6}
learner: {batch_size: 512, lr: 2e-4}
network: {kind: resnet50, width: 1}
