from contextlib import suppress

import imagecodecs
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms
from support.images import encode_image, open_image
from torchvision.transforms.functional import to_pil_image, to_tensor

import attacks
from pixward import Guard, Refused
from pixward.detection.decodings import list_decodings
from pixward.images.tensors import to_uint8

IMAGE_COUNT = 20


@pytest.fixture(scope="module")
def guard():
    return Guard.load("mnist", key=b"0123456789abcdef")


@pytest.fixture(scope="module")
def pairs(guard, digits):
    """Benign digits, and adversarial examples of them, as PIL images."""
    images = digits[0][:IMAGE_COUNT]
    examples = attacks.FastL2(steps=12)(guard.classifier, images, guard(images).labels).images
    assert guard(examples).flagged.all()
    return [tuple(map(to_pil_image, pair)) for pair in zip(to_uint8(images), to_uint8(examples), strict=True)]


def create_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def encode_frames(format, first, *others, **options):
    return encode_image(first, format, save_all=True, append_images=others, **options)


def encode_with_preview_page(benign, example):
    benign = benign.copy()
    benign.encoderinfo = {"tiffinfo": {ExifTags.Base.NewSubfileType: 0}}
    return encode_frames("TIFF", example, benign, tiffinfo={ExifTags.Base.NewSubfileType: 1})


def encode_in_alpha(benign, example):
    """Dropping alpha gives a white image, and compositing over black gives the example."""
    return encode_image(Image.merge("LA", [Image.new("L", benign.size, 255), example]), "PNG")


HIDING_METHODS = {
    "APNG default image": lambda benign, example: encode_frames("PNG", example, benign, default_image=True),
    "APNG first frame": lambda benign, example: encode_frames("PNG", benign, example, default_image=True),
    "TIFF preview page": encode_with_preview_page,
    "last GIF frame": lambda benign, example: encode_frames("GIF", benign, benign.rotate(3), example),
    "middle WebP frame": lambda benign, example: encode_frames(
        "WEBP", benign, example, benign, lossless=True
    ),
    "ignored EXIF rotation": lambda _, example: encode_image(example, "PNG", exif=create_exif(6)),
    "ignored TIFF rotation": lambda _, example: encode_image(example, "TIFF", exif=create_exif(6)),
    "alpha": encode_in_alpha,
}


@pytest.mark.parametrize("hide", HIDING_METHODS.values(), ids=HIDING_METHODS)
def test_example_is_flagged_wherever_a_loader_finds_it(hide, guard, pairs):
    files = [list_decodings(hide(*pair), guard.preprocessor) for pair in pairs]
    for decodings, (_, example) in zip(files, pairs, strict=True):
        assert any(torch.equal(decoding.pixels, to_tensor(example)) for decoding in decodings)
    assert sum(verdict.adversarial for verdict in guard.detect_batch(files)) >= IMAGE_COUNT - 1


@pytest.mark.parametrize("hide", HIDING_METHODS.values(), ids=HIDING_METHODS)
def test_first_decoding_is_that_of_preprocess(hide, guard, pairs):
    data = hide(*pairs[0])
    pixels = guard.preprocess(open_image(data))
    assert torch.equal(list_decodings(data, guard.preprocessor)[0].pixels, pixels)
    assert guard.detect_file(data).label == guard(pixels[None]).labels


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "P"])
@pytest.mark.parametrize("format", ["PNG", "JPEG", "WEBP", "GIF", "TIFF", "BMP"])
def test_ordinary_file_has_one_decoding_and_the_verdict_of_its_tensor(format, mode, guard, pairs):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    image = pairs[0][0].convert("RGB" if format == "JPEG" and mode != "L" else mode)
    data = encode_image(image, format, icc_profile=profile, exif=create_exif(1))
    assert len(list_decodings(data, guard.preprocessor)) == 1
    expected = guard(guard.preprocess(open_image(data))[None])
    assert guard.detect_file(data).score == pytest.approx(expected.scores.item(), abs=1e-3)


def test_variant_with_the_same_label_adds_no_false_positives(guard, digits):
    images = [to_pil_image(pixels) for pixels in to_uint8(digits[0])]
    dimmed = [image.point(lambda value: round(0.9 * value)) for image in images]
    files = [
        list_decodings(encode_frames("PNG", image, variant, image), guard.preprocessor)
        for image, variant in zip(images, dimmed, strict=True)
    ]
    assert {len(decodings) for decodings in files} == {2}
    assert [verdict.adversarial for verdict in guard.detect_batch(files)] == guard(digits[0]).flagged.tolist()


def test_rounding_differences_between_decoders_are_variants(guard):
    samples = np.random.default_rng(0).integers(2**16, size=(28, 28, 3), dtype=np.uint16)
    decodings = list_decodings(bytes(imagecodecs.png_encode(samples)), guard.preprocessor)
    assert [decoding.is_variant for decoding in decodings] == [False, True]


def test_long_animation_has_a_bounded_number_of_decodings(guard):
    frames = [Image.fromarray(np.full((28, 28), level, np.uint8)) for level in range(101)]
    decodings = list_decodings(encode_frames("GIF", *frames), guard.preprocessor)
    levels = {round(255 * decoding.pixels.mean().item()) for decoding in decodings}
    assert len(levels) == 17
    assert {0, 50, 100} <= levels


@given(st.sampled_from([*HIDING_METHODS]), st.integers(0, 10_000), st.integers(1, 255))
def test_corrupt_file_gets_decodings_or_is_refused(guard, pairs, method, offset, bit_mask):
    data = bytearray(HIDING_METHODS[method](*pairs[0]))
    data[offset % len(data)] ^= bit_mask
    with suppress(Refused):
        assert not list_decodings(bytes(data), guard.preprocessor)[0].is_variant


def test_only_decodings_of_the_wrong_size_are_skipped(guard, pairs):
    digit = pairs[0][0]
    assert len(list_decodings(encode_frames("TIFF", digit, digit.resize((9, 9))), guard.preprocessor)) == 1
    with pytest.raises(Refused, match="9 × 9"):
        guard.detect_file(encode_image(digit.resize((9, 9)), "PNG"))
