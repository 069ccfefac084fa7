"""Joint training and fine-tuning, from RECORDS to a RUN."""
