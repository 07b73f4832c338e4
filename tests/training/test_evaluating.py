import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import distrl
from tests import support
from tests.support import LOCAL, SMALL, launched, log_of, scalars_of, summary_of, until

CARTPOLE = [*LOCAL, "run.steps=6000", "learner.lr=3e-3"]


def test_the_best_weights_are_kept_across_launches_and_evaluating_changes_no_bit(tmp_path):
    def q_values(policy):
        return policy.q_values([0.1, 0, -0.1, 0]).tolist()

    distrl.train("cartpole", [*CARTPOLE, "eval.episodes=0"], tmp_path / "plain")
    with pytest.warns(UserWarning, match="these are the latest"):
        plain = distrl.load(tmp_path / "plain", best=True)
    first = distrl.train("cartpole", [*CARTPOLE, "eval.steps=1000"], run := tmp_path / "run")
    assert q_values(distrl.load(run)) == q_values(plain)
    assert first["evaluation"]["updates"] == first["updates"]

    ruin = ["run.steps=8000", "learner.lr=3", "learner.final_lr_scale=1", "eval.steps=1000"]
    summary = distrl.train("cartpole", [*CARTPOLE, *ruin], run)
    step, score = max(scalars_of(run)["eval/CartPole-v1"], key=lambda point: point[::-1])
    assert summary["best"]["step"] == step < summary["evaluation"]["step"] == 8000
    best = distrl.load(run, best=True)
    assert best.env_steps == step and len(list(run.glob("best/*"))) == 1
    replayed = best.evaluate(3, seed=best.updates)  # as the evaluator seeds it
    assert replayed["scores"]["CartPole-v1"] == pytest.approx(score)
    support.assert_steps_rise(run)


def test_tensorboard_has_a_layout_settings_histograms_and_clips(atari_run):
    events = EventAccumulator(str(atari_run)).Reload()
    tags = {name: set(events.PluginTagToContent(name)) for name in events.ActivePlugins()}
    assert {"custom_scalars", "hparams"} <= tags.keys() and "config" in tags["text"]
    assert {"values/pong", "learner/q_values"} <= tags["histograms"]
    assert {"eval/IQM", "eval/pong", "Overview/pong"} <= tags["scalars"]
    clip = Image.open(io.BytesIO(events.Tensors("play/pong")[-1].tensor_proto.string_val[2]))
    assert clip.size == (160, 210) and clip.n_frames > 100


def test_no_target_is_clamped_even_if_every_step_pays(atari_run):
    config = distrl.load(atari_run).config
    assert config.head.v_max > 1 / (1 - config.replay.gamma) < -config.head.v_min
    assert not any(share for _, share in scalars_of(atari_run)["learner/clamped_share"])


def test_eval_states_intervals_aggregates_and_its_protocol(atari_run):
    result = distrl.load(atari_run, best=True).evaluate(3)
    assert json.loads(json.dumps(result)) == result
    normalised = np.array([*result["human_normalised"].values()])
    assert result["iqm"] == pytest.approx(normalised.mean()) == result["median"]
    assert result["optimality_gap"] == pytest.approx(1 - normalised.mean())
    for name, value in (result["scores"] | {"iqm": result["iqm"]}).items():
        low, high = result["intervals"][name]
        assert low - 1e-9 <= value <= high + 1e-9
    expected = {"weights": "best", "episodes": 3, "epsilon": 0.001, "sticky": 0.25}
    assert result["protocol"].items() >= expected.items()


@pytest.mark.xdist_group("deadlines")
@pytest.mark.slow
def test_training_does_not_wait_for_a_hung_evaluator_and_it_is_replaced(tmp_path):
    settings = [*SMALL, "run.steps=1e9", "run.checkpoint_seconds=0.3", "run.hang_seconds=4"]
    with launched(tmp_path / "run", "cartpole", *settings, "eval.steps=500") as run:
        until(lambda: summary_of(run.run_dir).get("best"))
        run.roles("Evaluator")[0].suspend()
        run.passes(), run.passes(), run.passes()
        stuck = summary_of(run.run_dir)["evaluation"]["step"]
        assert "hung" not in log_of(run.run_dir)
        until(lambda: summary_of(run.run_dir)["evaluation"]["step"] > stuck)
        assert "Evaluator 0 hung" in log_of(run.run_dir)


def test_damaged_best_weights_give_way_to_the_latest(atari_run, tmp_path):
    run = shutil.copytree(atari_run, tmp_path / "run")
    next(run.glob("best/*/weights.safetensors")).write_bytes(b"junk")
    with pytest.warns(UserWarning, match="damaged|latest"):
        assert distrl.load(run, best=True).env_steps == 3000


def test_a_failing_evaluator_does_not_end_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("distrl.tasks.evaluation.Evaluation.play", lambda *_: 1 / 0)
    summary = distrl.train("cartpole", [*LOCAL, "eval.steps=1000"], tmp_path)
    assert (summary["status"], summary["best"]) == ("finished", None)
    assert log_of(tmp_path).count("ZeroDivisionError: division by zero; the run goes on") == 1
