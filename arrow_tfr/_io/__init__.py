"""Low-level file access: byte ranges, TFRecord frames, compression and atomic uploads."""
