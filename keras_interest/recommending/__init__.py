"""Scores, recommends and explains with a trained run."""
