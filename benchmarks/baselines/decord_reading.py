"""One frame a second and the sound, with decord used as its docs advise: resized while decoding, in one batch."""

import decord
import numpy as np


def read_clip(path: str, size: tuple[int, int], rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames [T, h, w, 3] from the middle of each whole second, and sound [T, rate]."""
    video = decord.VideoReader(path, height=size[0], width=size[1], num_threads=1)
    sound = decord.AudioReader(path, sample_rate=rate, mono=True)[:].asnumpy()[0]
    fps = video.get_avg_fps()
    seconds = min(int(len(video) / fps), len(sound) // rate)
    frames = video.get_batch(((np.arange(seconds) + 0.5) * fps).astype(int)).asnumpy()
    return frames, sound[: seconds * rate].reshape(seconds, rate)
