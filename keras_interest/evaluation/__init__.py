"""Measures a model beside baselines, on its own split or on later events."""
