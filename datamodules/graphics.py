"""Synthetic graphics that resemble screenshots: text and shapes on flat colors."""

import random
import string

from PIL import Image, ImageDraw, ImageFont


def generate_graphic(image_size: int, generator: random.Random) -> Image.Image:
    def sample_color() -> tuple[int, ...]:
        return (
            tuple(generator.randbytes(3))
            if generator.random() < 0.5
            else (generator.choice([0, 30, 240, 255]),) * 3
        )

    image = Image.new("RGB", (image_size, image_size), sample_color())
    drawing = ImageDraw.Draw(image)
    for _ in range(generator.randint(0, 4)):
        left, top = (
            generator.randrange(-image_size // 2, image_size),
            generator.randrange(-image_size // 2, image_size),
        )
        box = left, top, left + generator.randrange(image_size), top + generator.randrange(image_size)
        generator.choice([drawing.rectangle, drawing.ellipse])(box, sample_color(), sample_color())
    top = generator.randrange(image_size // 4)
    while top < image_size:
        font_size = generator.randint(9, 22)
        text = "".join(generator.choices(string.ascii_letters + string.digits + " " * 14, k=image_size // 4))
        drawing.text(
            (generator.randrange(image_size // 2), top),
            text,
            sample_color(),
            ImageFont.load_default(font_size),
        )
        top += round(font_size * generator.uniform(1.2, 3))
    return image
