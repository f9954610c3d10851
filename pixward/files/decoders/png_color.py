"""Interpret the color chunks of a PNG file as Chromium does."""

import zlib
from contextlib import suppress
from dataclasses import replace

from pixward.files.chunks import unpack_optional_chunk
from pixward.files.color import Profile
from pixward.files.color_spaces import SRGB, ColorSpace

_MAX_PROFILE_BYTES = 2**24
_BT709_TRANSFERS = {1, 6, 14, 15}  # Chromium displays these with the BT.1886 exponent in a PNG
_SRGB_GAMMA_RANGE = (0.43, 0.48)


def read_png_profile(headers: dict[bytes, bytes]) -> Profile:
    """Apply the precedence of the PNG specification: cICP, iCCP, sRGB, then gAMA and cHRM."""
    code_points = unpack_optional_chunk("4B", headers.get(b"cICP"))
    primaries, transfer, matrix, is_full_range = code_points or (0, 0, 0, 0)
    if is_full_range and matrix == 0:
        peak, _ = unpack_optional_chunk(">2I", headers.get(b"cLLI")) or (0, 0)
        color_space = ColorSpace.from_code_points(primaries, transfer, peak // 10_000)
        return replace(color_space, transfer=2.4) if transfer in _BT709_TRANSFERS else color_space
    with suppress(zlib.error):
        compressed = headers.get(b"iCCP", b"").partition(b"\0")[2][1:]
        if profile := zlib.decompressobj().decompress(compressed, _MAX_PROFILE_BYTES):
            return profile
    if b"sRGB" in headers:
        return SRGB
    (gamma,), points = (
        unpack_optional_chunk(">I", headers.get(b"gAMA")) or (0,),
        unpack_optional_chunk(">8I", headers.get(b"cHRM")),
    )
    return get_gamma_color_space(gamma / 1e5, points and tuple(point / 1e5 for point in points))


def get_gamma_color_space(gamma: float, chromaticities: tuple[float, ...] | None) -> ColorSpace:
    """cHRM needs gAMA, and gAMA near 1 / 2.2 alone means sRGB."""
    if gamma <= 0 or (not chromaticities and _SRGB_GAMMA_RANGE[0] < gamma < _SRGB_GAMMA_RANGE[1]):
        return SRGB
    return ColorSpace(chromaticities or SRGB.primaries, 1 / gamma)
