"""Runs the calls of joblib, and so the `n_jobs` of scikit-learn, on a cluster."""
