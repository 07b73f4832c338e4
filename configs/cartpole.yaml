# CartPole: a Gymnasium env with vector observations, through the same pipeline.
preset: gym
env: {games: CartPole-v1}
