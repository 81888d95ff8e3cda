"""Audio-visual question answering: the library under the `cad` command."""
