"""Finds the files that a user's source stands for, and reads rows from them."""
