"""Which steps a config asks for, with what settings, and what they will cost."""
