"""A wrapper that trades a Transformer block's memory for time."""

from typing import Any

import keras


class Checkpointed(keras.Layer):
    """Keeps only the block's input, and runs the block again for its gradient."""

    def __init__(self, block: keras.Layer) -> None:
        super().__init__()
        self.block = block
        self.supports_masking = True

    def build(self, shape: tuple[int | None, ...]) -> None:
        self.block.build(shape)

    def call(self, x: Any, mask: Any = None) -> Any:
        return keras.remat(lambda x: self.block(x, mask=mask))(x)
