"""Versioned file formats. Writes are atomic, and loading never runs code from a file."""
