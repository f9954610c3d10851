"""Call pixward's encoders directly."""

import math

from pixward.files.encode import encode_frames
from pixward.files.encoders import EncoderSettings
from pixward.files.source import Frame


def encode_images(images, format, target_bytes=math.inf):
    settings = EncoderSettings(
        durations=[50] * len(images) if len(images) > 1 else [],
        play_count=0,
        quality=None,
        is_lossless=True,
        is_opaque=False,
        has_subsampled_chroma=False,
        source_format=format,
        source_jpeg_quality=None,
        target_bytes=target_bytes,
    )
    return encode_frames(map(Frame, images), format, settings)
