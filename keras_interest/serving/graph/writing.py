"""Joins checks, encoding and the model into signatures, and saves them."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_interest.models import schema_of
from keras_interest.models.composed.recommender import scorer_of
from keras_interest.models.transforms.attention import scoring_attention
from keras_interest.models.transforms.scores import outputs_of, ranked_by, ranked_scores
from keras_interest.recommending.two_stage import NO_SCORE, Ranking, top_k
from keras_interest.schema.features import PADDING
from keras_interest.schema.inputs import Axis, names_along
from keras_interest.serving.fields import EXAMPLES, EXPLAIN, FILTERED, RECOMMEND, SCORE
from keras_interest.serving.graph.checks import checked
from keras_interest.serving.graph.chunks import best_items, by_candidates, by_rows
from keras_interest.serving.graph.compiling import compiled
from keras_interest.serving.graph.encoding import Encoder, Tensors, cut_history, realign
from keras_interest.serving.graph.examples import parse_examples
from keras_interest.serving.graph.export_forms import with_export_forms
from keras_interest.serving.graph.filters import EXCLUDED, Filters
from keras_interest.serving.graph.towers import Retriever, Towers
from keras_interest.serving.graph.tracing import specs_of, traced, traced_once
from keras_interest.serving.signature import Signature, depends_on_the_slate
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import SAVED_MODEL


def write_saved_model(spec: ExportSpec, folder: Path) -> None:
    """Write a SavedModel of plain ops."""
    if spec.tower:
        towers = Towers.of(spec.model, spec.signatures[SCORE].inputs, spec.quantize)
        tables, endpoints = [*towers.encode.tables.values()], {SCORE: getattr(towers, spec.tower)}
    else:
        graph = _Graph(spec)
        encoders = dict.fromkeys(part.encode for part in (graph, graph.retriever) if part)
        tables = [graph.filters.table, *(t for each in encoders for t in each.tables.values())]
        endpoints = {
            SCORE: graph.score,
            EXPLAIN: graph.explain,
            RECOMMEND: functools.partial(graph.recommend, RECOMMEND),
            FILTERED: functools.partial(graph.recommend, FILTERED),
            EXAMPLES: graph.score_examples,
        }
    # `tf.saved_model.save` would write variables that the server's loader can't find. The model
    # isn't tracked, so that only the variables which a signature reads are saved.
    archive = keras.export.ExportArchive()
    for table in tables:
        archive.track(table)
    for name, (inputs, _) in spec.signatures.items():
        archive.add_endpoint(
            name, traced_once(endpoints[name], inputs), input_signature=[specs_of(inputs)]
        )
    try:
        archive.write_out(str(folder), verbose=False)
    except tf.errors.OpError as error:  # So TensorFlow reports a full disk.
        cause = error.message.rpartition("; ")[2].partition(" [")[0]
        raise OSError(None, cause, str(folder)) from error
    _name_axes(folder / SAVED_MODEL, spec.signatures)


def _name_axes(file: Path, signatures: Mapping[str, Signature]) -> None:
    """Name each list's axis in the signatures, so that a client can tell events from candidates."""
    saved = SavedModel.FromString(file.read_bytes())
    for name, (inputs, _) in signatures.items():
        for key, info in saved.meta_graphs[0].signature_def[name].inputs.items():
            if inputs[key].axis is not Axis.REQUEST:
                info.tensor_shape.dim[1].name = inputs[key].dimension
    file.write_bytes(saved.SerializeToString(deterministic=True))


class _Graph:
    """A method for each signature."""

    def __init__(self, spec: ExportSpec) -> None:
        self.model = with_export_forms(spec.served)
        self.schema = schema_of(spec.model)
        self._signatures, self.fields = spec.signatures, spec.signatures[SCORE].inputs
        self.encode = Encoder(self.schema, self.fields)
        self.filters = Filters(self.encode)
        self.retriever, fields = None, spec.signatures[RECOMMEND].inputs
        if spec.retriever:
            self.retriever = Retriever.of_model(spec.retriever, fields, spec.quantize, self.schema)
        elif spec.shortlisted:
            self.retriever = Retriever.within(self.model.retriever, self.encode, fields)
        self._shortlist = spec.shortlisted
        self._logits, self._blend = traced(scorer_of(self.model)), spec.blend
        self._scored = (
            compiled(scorer_of(with_export_forms(spec.served, op_by_op=False)), self.schema)
            if spec.compiled
            else self._logits
        )
        self._rank = len(self.model.outputs[0].shape)
        self._attention = scoring_attention(self.model)

    def score(self, request: Tensors) -> Tensors:
        inputs = self.encode(checked(request, self.fields, SCORE))
        (logits,) = self._run(self._scored, inputs, [self._rank])
        return self._outputs(logits)

    def _outputs(self, logits: tf.Tensor) -> Tensors:
        return outputs_of(self.schema.tasks, logits, self._blend)

    def _ranked_by(self, inputs: Tensors) -> list[tf.Tensor]:
        """Score candidates of which only the item is known."""
        (logits,) = self._logits(inputs | self.encode.candidate_inputs(inputs["candidates"]))
        return [ranked_by(self.schema.tasks, logits, self._blend)]

    def score_examples(self, request: Tensors) -> Tensors:
        given = {name: values for name, values in request.items() if name != "examples"}
        wanted = {name: field for name, field in self.fields.items() if name not in given}
        return self.score(parse_examples(request["examples"], wanted) | given)

    def explain(self, request: Tensors) -> Tensors:
        assert self._attention is not None
        both = keras.Model(self.model.input, [self.model.output, self._attention.weights])
        inputs = self.encode(checked(request, self.fields, EXPLAIN))
        logits, weights = self._run(traced(both), inputs, [self._rank, 3])
        attention = realign(weights, inputs["history"], self.schema.max_history)
        return self._outputs(logits) | {"attention": attention}

    def recommend(self, signature: str, request: Tensors) -> Tensors:
        request = checked(request, self._signatures[signature].inputs, RECOMMEND)
        inputs, schema = self.encode(request), self.schema
        rules = self.filters.encoded(request) if signature == FILTERED else {}
        if schema.exclude_seen:
            rules[EXCLUDED] = tf.concat(
                [inputs["history"], rules.get(EXCLUDED, inputs["history"][:, :0])], 1
            )
        barred = self.filters.barred if rules else None

        def retrieve(count: tf.Tensor) -> Ranking:
            if self.retriever:
                return self.retriever.best(request, rules, barred, count)
            given = cut_history(inputs, schema) | rules
            return best_items(self._ranked_by, given, schema.items.size, barred, count)

        def rerank(found: Ranking) -> tf.Tensor:
            return self._run(self._ranked_by, inputs | {"candidates": found.items}, [2])[0]

        second = rerank if self.retriever else None
        logits, items = top_k(retrieve, second, request["k"], self._shortlist or 0)
        scores = ranked_scores(schema.tasks, logits, self._blend)
        return {
            "items": self.encode.item_ids(items),
            "scores": tf.where(items == PADDING, NO_SCORE, scores),
        }

    def _run(
        self, function: Callable[[Tensors], list[tf.Tensor]], inputs: Tensors, ranks: list[int]
    ) -> list[tf.Tensor]:
        """Run the function, whose results have these ranks, on the candidates in bounded steps."""
        count = tf.shape(inputs["candidates"])[1]
        # Some layers can't take an axis without entries.
        names = [n for n in names_along(Axis.CANDIDATE, self.schema.inputs) if n in inputs]
        inputs, padding = cut_history(inputs, self.schema), [(0, 0), (0, tf.maximum(1 - count, 0))]
        for name in names:
            inputs[name] = tf.pad(inputs[name], padding + [(0, 0)] * (inputs[name].shape.rank - 2))
        specs = [tf.TensorSpec([None] * rank) for rank in ranks]
        if not depends_on_the_slate(self.model):
            function = functools.partial(by_candidates, function, names=names, specs=specs)
        results = by_rows(function, inputs, tf.maximum(count, 1), specs)
        return [result[:, :count] for result in results]
