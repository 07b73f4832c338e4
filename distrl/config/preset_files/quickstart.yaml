# One small HL-Gauss ResNet plays Pong, Breakout, Boxing and Freeway; 10 minutes on a laptop.
preset: pong
env: {games: [pong, breakout, boxing, freeway]}
explore: {steps: 15_000}
replay: {capacity: 500_000, stop_at_life_loss: true}
