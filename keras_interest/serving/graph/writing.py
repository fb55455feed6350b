"""Joins checks, encoding and the model into signatures, and saves them."""

import functools
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from keras_interest.models import attention_of, schema_of
from keras_interest.schema.features import PADDING
from keras_interest.serving.fields import EXAMPLES, EXPLAIN, RECOMMEND, SCORE
from keras_interest.serving.graph.checks import checked
from keras_interest.serving.graph.chunks import NO_SCORE, best_items, by_candidates, by_rows
from keras_interest.serving.graph.encoding import Encoder, Tensors, cut_history, realign
from keras_interest.serving.graph.examples import parse_examples
from keras_interest.serving.graph.streamlining import streamlined
from keras_interest.serving.graph.towers import Retriever, Towers
from keras_interest.serving.graph.tracing import traced
from keras_interest.serving.plan import Plan
from keras_interest.serving.signature import depends_on_the_slate


def write_saved_model(plan: Plan, folder: Path) -> None:
    """Write a SavedModel of plain ops."""
    if plan.tower:
        towers = Towers(plan.model, plan.signatures[SCORE].inputs, plan.quantize)
        encoders, endpoints = [towers.encode], {SCORE: getattr(towers, plan.tower)}
    else:
        graph = _Graph(plan)
        encoders = [part.encode for part in (graph, graph.retriever) if part]
        endpoints = {
            SCORE: graph.score,
            EXPLAIN: graph.explain,
            RECOMMEND: graph.recommend,
            EXAMPLES: graph.score_examples,
        }
    # `tf.saved_model.save` would write variables that the server's loader can't find. The model
    # isn't tracked, so that only the variables which a signature reads are saved.
    archive = keras.export.ExportArchive()
    for table in (table for encoder in encoders for table in encoder.tables.values()):
        archive.track(table)
    for name, (inputs, _) in plan.signatures.items():
        specs = {key: tf.TensorSpec(shape, dtype, key) for key, (dtype, shape) in inputs.items()}
        archive.add_endpoint(name, endpoints[name], input_signature=[specs])
    try:
        archive.write_out(str(folder), verbose=False)
    except tf.errors.OpError as error:  # So TensorFlow reports a full disk.
        cause = error.message.rpartition("; ")[2].partition(" [")[0]
        raise OSError(None, cause, str(folder)) from error


class _Graph:
    """A method for each signature."""

    def __init__(self, plan: Plan) -> None:
        self.model = streamlined(plan.served)
        self.schema = schema_of(plan.model)
        self.fields, self._asked = (plan.signatures[name].inputs for name in (SCORE, RECOMMEND))
        self.encode = Encoder(self.schema, self.fields)
        self.retriever = plan.retriever and Retriever(
            plan.retriever, self._asked, plan.quantize, self.schema.items
        )
        self._shortlist = plan.shortlist
        self._logits = traced(self.model)

    def score(self, request: Tensors) -> Tensors:
        inputs = self.encode(checked(request, self.fields, SCORE))
        (logits,) = self._run(self._logits, inputs, [2])
        return {"scores": self._scores(logits)}

    def score_examples(self, request: Tensors) -> Tensors:
        given = {name: values for name, values in request.items() if name != "examples"}
        wanted = {name: field for name, field in self.fields.items() if name not in given}
        return self.score(parse_examples(request["examples"], wanted) | given)

    def explain(self, request: Tensors) -> Tensors:
        both = keras.Model(self.model.input, [self.model.output, attention_of(self.model).output])
        inputs = self.encode(checked(request, self.fields, EXPLAIN))
        logits, weights = self._run(traced(both), inputs, [2, 3])
        attention = realign(weights, inputs["history"], self.schema.max_history)
        return {"scores": self._scores(logits), "attention": attention}

    def recommend(self, request: Tensors) -> Tensors:
        request = checked(request, self._asked, RECOMMEND)
        inputs, schema = self.encode(request), self.schema
        seen = inputs["history"] if schema.exclude_seen else None
        k = tf.reduce_max(request["k"])
        if self.retriever is None:
            logits, items = best_items(
                self._logits, cut_history(inputs, schema), schema.items.size, seen, k
            )
        else:
            items = self.retriever.shortlist(
                request, seen, tf.maximum(request["k"], self._shortlist)
            )
            (logits,) = self._run(self._logits, inputs | {"candidates": items}, [2])
            logits, places = tf.math.top_k(tf.where(items == PADDING, NO_SCORE, logits), k)
            items = tf.gather(items, places, batch_dims=1)
        kept = (tf.range(k) < request["k"][:, None]) & (logits > NO_SCORE)
        return {
            "items": self.encode.item_ids(tf.where(kept, items, PADDING)),
            "scores": tf.where(kept, self._scores(logits), NO_SCORE),
        }

    def _run(
        self, function: Callable[[Tensors], list[tf.Tensor]], inputs: Tensors, ranks: list[int]
    ) -> list[tf.Tensor]:
        """The function's results, which have these ranks, for the request's own candidates."""
        count = tf.shape(inputs["candidates"])[1]
        # Some layers can't take an axis without entries.
        candidates = tf.pad(inputs["candidates"], [(0, 0), (0, tf.maximum(1 - count, 0))])
        inputs = cut_history(inputs, self.schema) | {"candidates": candidates}
        specs = [tf.TensorSpec([None] * rank) for rank in ranks]
        if not depends_on_the_slate(self.model):
            function = functools.partial(by_candidates, function, specs=specs)
        results = by_rows(function, inputs, tf.shape(candidates)[1], specs)
        return [result[:, :count] for result in results]

    def _scores(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits) if self.schema.has_labels else logits
