"""Pictures of play, as a GIF or an MP4 that runs at the game's own speed."""

import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
from PIL import Image

STEPS_PER_SECOND = 15  # 60 frames, 4 to a step


class Film:
    """RGB pictures, held compressed: a raw clip of Atari takes over 20 MB."""

    def __init__(self) -> None:
        self._pictures: list[tuple[bytes, tuple[int, ...]]] = []

    def append(self, picture: np.ndarray) -> None:
        """Adds a uint8 picture at the end."""
        self._pictures.append((zlib.compress(picture.tobytes(), 1), picture.shape))

    def __iter__(self) -> Iterator[np.ndarray]:
        for data, shape in self._pictures:
            yield np.frombuffer(zlib.decompress(data), np.uint8).reshape(shape)


def to_gif(pictures: Iterable[np.ndarray]) -> bytes:
    """Encodes RGB pictures as a looping GIF."""
    frames = (Image.fromarray(p).quantize(method=Image.Quantize.FASTOCTREE) for p in pictures)
    file = io.BytesIO()
    # GIF counts in hundredths of a second.
    milliseconds = round(1000 / STEPS_PER_SECOND, -1)
    next(frames).save(
        file, "GIF", save_all=True, append_images=frames, duration=milliseconds, loop=0
    )
    return file.getvalue()


def to_mp4(pictures: Iterable[np.ndarray]) -> bytes:
    """Encodes RGB pictures, whose sides must be even, as an MP4."""
    import av  # large, and the evaluator has no use for it

    first = next(rest := iter(pictures))
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as movie:
        stream = movie.add_stream("libx264", STEPS_PER_SECOND, {"preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = first.shape[:2]
        for picture in chain([first], rest):
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        movie.mux(stream.encode())
    return file.getvalue()
