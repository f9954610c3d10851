"""Runs the watermarking libraries in their own environment. Reads one JSON request from each line."""

import json
import sys
from contextlib import redirect_stdout

import blind_watermark
import cv2
import numpy as np
from imwatermark import WatermarkDecoder, WatermarkEncoder


def embed_bits(method: str, path: str, bits: list[int]) -> None:
    if method == "blind-watermark":
        tool = blind_watermark.WaterMark()
        tool.read_img(path)
        tool.read_wm(np.array(bits, bool), mode="bit")
        tool.embed(path)
    else:
        encoder = WatermarkEncoder()
        encoder.set_watermark("bits", bits)
        cv2.imwrite(path, encoder.encode(cv2.imread(path), method))


def extract_bits(method: str, path: str, bits: list[int]) -> list[int]:
    if method == "blind-watermark":
        extracted = blind_watermark.WaterMark().extract(path, wm_shape=len(bits), mode="bit")
    else:
        extracted = WatermarkDecoder("bits", len(bits)).decode(cv2.imread(path), method)
    return np.array(extracted, int).tolist()


if __name__ == "__main__":
    WatermarkEncoder.loadModel()
    for line in sys.stdin:
        operation, *arguments = json.loads(line)
        with redirect_stdout(sys.stderr):
            response = {"embed": embed_bits, "extract": extract_bits}[operation](*arguments)
        print(json.dumps(response), flush=True)
