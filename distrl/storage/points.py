"""What TensorBoard can show, as its protocol buffers."""

import html
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.custom_scalar import metadata as custom_scalar
from tensorboard.plugins.hparams import summary_v2 as hparams

from distrl.config.schema import as_text

# A scalar, a text, numbers for a histogram, a GIF, or one of the values made below.
type Point = float | str | np.ndarray | bytes | Summary.Value


def to_value(tag: str, point: Point) -> Summary.Value:
    """Converts a point to the value that an event file stores under `tag`."""
    if isinstance(point, Summary.Value):
        return point
    if isinstance(point, str):  # TensorBoard would read plain text as Markdown
        return _string(tag, "text", f"<pre>{html.escape(point)}</pre>".encode())
    if isinstance(point, bytes):
        return Summary.Value(tag=tag, image={"encoded_image_string": point})
    if isinstance(point, np.ndarray):
        counts, edges = np.histogram(point.astype(float), bins=30)
        histogram = {"min": edges[0], "max": edges[-1], "num": point.size, "sum": point.sum()}
        return Summary.Value(
            tag=tag, histo=histogram | {"bucket": counts, "bucket_limit": edges[1:]}
        )
    return Summary.Value(tag=tag, simple_value=point)


def layout(sections: Mapping[str, Mapping[str, Sequence[str]]]) -> dict[str, Point]:
    """Returns the point that lays out TensorBoard's Custom Scalars tab.

    `sections` maps each section's title to its charts, and each chart's title to patterns of tags.
    """
    categories = [
        {
            "title": title,
            "chart": [{"title": t, "multiline": {"tag": p}} for t, p in charts.items()],
        }
        for title, charts in sections.items()
    ]
    tag, data = custom_scalar.CONFIG_SUMMARY_TAG, layout_pb2.Layout(category=categories)
    return {tag: _string(tag, custom_scalar.PLUGIN_NAME, data.SerializeToString())}


def hyperparameters(settings: Mapping[str, Any], run: str) -> dict[str, Point]:
    """Returns the points that show a run's settings in TensorBoard's HParams tab."""
    plain = {k: v if isinstance(v, int | float) else as_text(v) for k, v in settings.items()}
    return {value.tag: value for value in hparams.hparams_pb(plain, run).value}


def _string(tag: str, plugin: str, data: bytes) -> Summary.Value:
    return Summary.Value(
        tag=tag,
        metadata={"plugin_data": {"plugin_name": plugin}},
        tensor={"dtype": "DT_STRING", "string_val": [data]},
    )
