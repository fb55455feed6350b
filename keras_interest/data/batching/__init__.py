"""Cuts batches from a timeline, and samples their negatives."""
