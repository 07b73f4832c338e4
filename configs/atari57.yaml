# A ResNet-50 generalist on the 57 standard games, for a GPU node or a cluster.
preset: atari40
run: {steps: 570_000_000}
env: {games: atari57}
