# One small HL-Gauss ResNet plays Pong, Breakout, Boxing and Freeway; 10 minutes on a laptop.
preset: pong
env: {games: [pong, breakout, boxing, freeway]}
replay: {capacity: 800_000}
