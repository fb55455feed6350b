"""What `fit` does between epochs."""
