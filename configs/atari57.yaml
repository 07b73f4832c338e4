# One network on the 57 standard games, for a GPU with about 16 cores.
preset: atari40
env: {games: atari57}
