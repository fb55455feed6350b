"""Measures a model beside baselines."""
