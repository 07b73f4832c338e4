from hypothesis import given
from hypothesis import strategies as st

from distrl.replay.limiter import Limiter, least_window


@given(st.floats(0.1, 32), st.integers(1, 200), st.integers(1, 512), st.randoms())
def test_the_least_window_never_refuses_both_sides(ratio, rollout_steps, batch, random):
    limiter, window = Limiter(ratio, warmup=300), least_window(ratio, rollout_steps, batch)
    steps = samples = 0
    for _ in range(200):
        moves = ["step"] * limiter.may_step(rollout_steps, window)
        moves += ["sample"] * bool(limiter.batches_allowed(batch))
        if random.choice(moves) == "step":
            limiter.stepped(rollout_steps)
            steps += rollout_steps
        else:
            limiter.sampled(batch)
            samples += batch
        assert -1e-6 <= ratio * max(0, steps - 300) - samples <= window + 1e-6
