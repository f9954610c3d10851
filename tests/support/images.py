"""Encode and decode image files in memory with Pillow, independently of pixward's decoders."""

import io

import numpy as np
import pillow_heif
from PIL import Image, ImageDraw, ImageSequence
from sklearn.datasets import load_sample_image

PHOTO = Image.fromarray(load_sample_image("china.jpg")).crop((200, 100, 392, 228))
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP", "AVIF", "HEIF"]
ANIMATED_FORMATS = ["GIF", "PNG", "WEBP", "AVIF"]


def build_sticker():
    """The photo with a transparent surround."""
    image, mask = PHOTO.convert("RGBA"), Image.new("L", PHOTO.size)
    ImageDraw.Draw(mask).ellipse((20, 10, 170, 118), 255)
    image.putalpha(mask)
    return image


def encode_image(image, format, **options):
    file = io.BytesIO()
    if format == "HEIF":
        pillow_heif.from_pillow(image).save(file, **options)
    else:
        image.save(file, format, **options)
    return file.getvalue()


def open_image(data):
    is_heif = data[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1")
    return (pillow_heif.HeifImageFile if is_heif else Image.open)(io.BytesIO(data))


def decode_frames(data):
    return [frame.convert("RGBA") for frame in ImageSequence.Iterator(open_image(data))]


def get_durations(data):
    return [frame.load() and frame.info["duration"] for frame in ImageSequence.Iterator(open_image(data))]


def compute_differences(first, second):
    """The absolute differences of the premultiplied RGBA samples."""
    first, second = (np.asarray(image.convert("RGBA").convert("RGBa"), np.int16) for image in (first, second))
    return abs(first - second)


def compute_mean_error(first, second):
    return compute_differences(first, second).mean()
