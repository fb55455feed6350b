"""What builders are made of: inputs, encoders, the head and the `Ranker`."""
