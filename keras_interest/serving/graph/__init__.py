"""The serving graph: raw ids in, scores out. Needs the TensorFlow backend."""
