"""The linear model on TF-IDF, which is a member and the baseline, and the labels that it doubts."""
