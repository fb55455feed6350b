"""The model classes: a `Ranker`, the `Recommender` that is composed around one, and ensembles."""
