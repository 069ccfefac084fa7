"""`fit` and its scikit-learn estimators. Stored pickles name this package, so it cannot move."""
