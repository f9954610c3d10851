"""Encode AVIF."""

from collections.abc import Iterator

from PIL import Image

from pixward.files.boxes import find_box, find_boxes, get_duration_field
from pixward.files.encoders import EncoderSettings, save_image, save_within_target
from pixward.files.palettes import expand_palette
from pixward.files.source import Frame
from pixward.runtime.cpu import get_cpu_count

_DEFAULT_QUALITY = 85
_SMALLER_FILE_OPTIONS = {"quality": 75, "speed": 8}  # Speed 9 has no tools for text and flat colors.


class _FrameSequence(Image.Image):
    """Presents an iterator as a multi-frame image, so that Pillow encodes it without holding every frame."""

    def __init__(self, frames: Iterator[Frame], mode: str) -> None:
        super().__init__()
        self._frames, self._mode, self._index = frames, mode, -1
        self.is_animated = True
        self.seek(0)

    def seek(self, frame: int) -> None:
        """Advance by one frame. Pillow seeks backward only to restore the position."""
        if frame > self._index:
            if not (next_frame := next(self._frames, None)):
                raise EOFError
            image = next_frame.image.convert(self.mode)
            self.im, self._size, self._index = image.im, image.size, frame


def encode_avif(frames: Iterator[Frame], settings: EncoderSettings) -> bytes:
    options = {"quality": settings.quality or _DEFAULT_QUALITY, "speed": 9, "max_threads": get_cpu_count()}
    if not settings.durations:
        attempts = [options] if settings.quality else [options, options | _SMALLER_FILE_OPTIONS]
        return save_within_target(expand_palette(next(frames).image), "AVIF", attempts, settings)
    sequence = _FrameSequence(frames, "RGB" if settings.is_opaque else "RGBA")
    data = save_image(sequence, "AVIF", save_all=True, duration=settings.durations, **options)
    return _set_play_count(data, settings.play_count) if settings.play_count else data


def _set_play_count(data: bytes, play_count: int) -> bytes:
    """Pillow writes an indefinite duration, which repeats the edit list forever."""
    file = bytearray(data)
    movie = find_box(memoryview(file), "moov")
    for track in find_boxes(movie, "trak"):
        duration = play_count * int.from_bytes(get_duration_field(find_box(track, "edts/elst"), "elst"))
        for parent, name in [(movie, "mvhd"), (track, "tkhd")]:
            field = get_duration_field(find_box(parent, name), name)
            field[:] = duration.to_bytes(len(field))
    return bytes(file)
