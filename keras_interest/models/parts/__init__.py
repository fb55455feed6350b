"""The layers that builders share: encoders of inputs, heads, and a model's last layers."""
