"""One decoder for each format: a function from a file's content and the `Limits` to a `Source`.

A decoder parses the container itself and gives the codec library only the pixel data. Corrupt metadata then
cannot fail a decode, and every size is known before any pixel is decoded.
"""
