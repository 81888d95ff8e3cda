"""Decoding picture and sound onto one clock. `guard.Decoder` is the way in; these names load no decoder."""

from cad_avqa.media.types import Chunk, DecoderName, Limits, Media, MediaError, Want

__all__ = ["Chunk", "DecoderName", "Limits", "Media", "MediaError", "Want"]
