"""The pixel stage of the sanitizer, on NumPy and OpenCV. docs/sanitizer.md describes the method.

`pixward.files.frames.FrameSanitizer` is its entry point. Pixels are H × W × C arrays on the 0–255 scale.
"""
