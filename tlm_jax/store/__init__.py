"""Storage, output folders, locks, threads and the terminal."""
