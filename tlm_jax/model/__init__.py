"""The trained model: its members and their mix, how it is scored, stored, used and exported."""
