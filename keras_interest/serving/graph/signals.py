"""A model's signals and mixer in a graph. Each function is traced once for all signatures."""

import tensorflow as tf

from keras_interest.models.composed.mixing import Mixing, features_of
from keras_interest.recommending.sources import as_ranking, merged
from keras_interest.recommending.two_stage import NO_SCORE, Ranking
from keras_interest.schema.features import PADDING
from keras_interest.serving.graph.tracing import shared


class SignalGraph:
    """Gives the signals' candidates, and the mixer's logits and reasons, for encoded requests."""

    def __init__(self, mixing: Mixing) -> None:
        self._mixing, signals = mixing, mixing.signals
        items, allowed = tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None, None], tf.bool)
        logits = [tf.TensorSpec([None, None, *x.shape[2:]]) for x in mixing.networks.outputs]

        def mixed(logits: list[tf.Tensor], history: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
            return mixing.mixed(logits, features_of(signals, history, items))

        self.mixed = shared(mixed, [logits, items, items])
        self._merged = shared(lambda *lists: merged(signals, *lists), [items, items, allowed])

    def shortlist(self, history: tf.Tensor, first: Ranking, allowed: tf.Tensor) -> Ranking:
        """Return the shortlist that the first stage's best items and the signals' make up."""
        retrieved = tf.where(first.logits > NO_SCORE, first.items, PADDING)
        return as_ranking(self._merged(history, retrieved, allowed))

    def reasons(
        self, logits: list[tf.Tensor], history: tf.Tensor, candidates: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Return each candidate's strongest reason, and the past item that it names or else 0."""
        gains, causes = self._mixing.reasons(logits, history, candidates)
        words = [signal.reason for signal in self._mixing.signals]
        # The first column wins where no signal has a gain.
        strongest = tf.argmax(tf.pad(gains, [(0, 0), (0, 0), (1, 0)]), axis=-1)
        named = tf.one_hot(strongest - 1, len(words)) * [float("{}" in each) for each in words]
        items = tf.reduce_sum(causes * tf.cast(named, tf.int32), axis=-1)
        kinds = ["attention", *(each.removesuffix(" {}") for each in words)]
        return tf.gather(kinds, strongest), items
