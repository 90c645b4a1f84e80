"""Files as bytes and frames: reading ranges of them, compression, and publishing them whole."""
