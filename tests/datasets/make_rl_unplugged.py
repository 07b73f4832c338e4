"""Makes tests/fixtures/rl-unplugged. It needs TensorFlow, which nothing else here does.

    pip install tensorflow-cpu tensorflow-datasets importlib_resources    # in a venv of its own
    python tests/datasets/make_rl_unplugged.py

TensorFlow writes `published/`, a few made-up episodes in the layout of RL Unplugged's bucket. Then
TensorFlow Datasets' own builder of `rlu_atari_checkpoints_ordered`, with its own features, reads
those and writes `tfds/`. Run it without a network, since both libraries contact Google's cloud.
The fixture was made with TensorFlow 2.22.1 and TensorFlow Datasets 4.9.10.
"""

import shutil
from pathlib import Path

import numpy as np

FIXTURE = Path(__file__).parents[1] / "fixtures/rl-unplugged"
RUNS = [("Pong", 1), ("Pong", 2), ("BankHeist", 1)]
CHECKPOINTS = 2


def episodes(game, run, checkpoint):
    """Yields (frames, actions, rewards, whether it ended). The last is cut short."""
    rng = np.random.default_rng([len(game), run, checkpoint])
    for steps, ended in (19, True), (1, True), (6, True), (7, False):
        frames = np.zeros((steps, 84, 84), np.uint8)
        frames[:, :2, :5] = rng.integers(1, 256, (steps, 2, 5))
        rewards = rng.integers(-1, 2, steps).astype(np.float32)
        rewards[-1] = -1
        yield frames, rng.integers(6 if game == "Pong" else 18, size=steps), rewards, ended


def write_published(game, run, checkpoint):
    import tensorflow as tf

    def floats(*values):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))

    def integers(*values):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))

    path = FIXTURE / f"published/{game}/run_{run}-{checkpoint:05d}-of-{CHECKPOINTS:05d}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for index, (frames, actions, rewards, ended) in enumerate(episodes(game, run, checkpoint)):
            images = [tf.io.encode_png(frame[..., None]).numpy() for frame in frames]
            features = {
                "checkpoint_idx": integers(checkpoint),
                "episode_idx": integers(index),
                "episode_return": floats(rewards.sum()),
                "clipped_episode_return": floats(rewards.sum()),
                "observations": tf.train.Feature(bytes_list=tf.train.BytesList(value=images)),
                "actions": integers(*actions),
                "unclipped_rewards": floats(*rewards),
                "clipped_rewards": floats(*rewards),
                "discounts": floats(*[1] * (len(frames) - 1), 0 if ended else 1),
            }
            example = tf.train.Example(features=tf.train.Features(feature=features))
            writer.write(example.SerializeToString())


def main():
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    shutil.rmtree(FIXTURE, ignore_errors=True)
    builder = tfds.builder_cls("rlu_atari_checkpoints_ordered")
    builder._INPUT_FILE_PREFIX, builder._SHARDS = str(FIXTURE / "published"), CHECKPOINTS
    for game, run in RUNS:
        for checkpoint in range(CHECKPOINTS):
            write_published(game, run, checkpoint)
        options = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
        prepared = builder(config=f"{game}_run_{run}", data_dir=FIXTURE / "tfds")
        prepared.download_and_prepare(download_config=options)


if __name__ == "__main__":
    main()
