"""Settings: their keys and defaults, their checks, and how config files and flags set them."""
