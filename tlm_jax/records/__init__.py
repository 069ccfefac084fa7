"""From text to RECORDS of token ids, and from RECORDS to batches."""
