"""Joins checks, encoding and the model into signatures, and saves them."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import keras
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_interest.models import schema_of
from keras_interest.models.composed.ensemble import retriever_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.parts.inspecting import layers_of
from keras_interest.models.transforms.attention import scoring_attention
from keras_interest.models.transforms.copying import networks_for, scorer_of
from keras_interest.models.transforms.freezing import CachedItems
from keras_interest.models.transforms.scores import outputs_of, ranked_by, ranked_scores
from keras_interest.recommending.two_stage import NO_SCORE, Ranking, top_k
from keras_interest.schema.features import PADDING
from keras_interest.schema.inputs import Axis, names_along
from keras_interest.serving.fields import EXAMPLES, EXPLAIN, FILTERED, RECOMMEND, SCORE
from keras_interest.serving.graph.checks import checked
from keras_interest.serving.graph.chunks import Function, best_items, by_candidates, by_rows
from keras_interest.serving.graph.compiling import compiled
from keras_interest.serving.graph.encoding import Encoder, Tensors, cut_history, realign
from keras_interest.serving.graph.examples import parse_examples
from keras_interest.serving.graph.export_forms import with_export_forms
from keras_interest.serving.graph.filters import EXCLUDED, Filters
from keras_interest.serving.graph.renewing import naming_the_disk, renew
from keras_interest.serving.graph.signals import SignalGraph
from keras_interest.serving.graph.towers import Retriever, Towers
from keras_interest.serving.graph.tracing import specs_of, traced, traced_once
from keras_interest.serving.signature import Signature, depends_on_the_slate
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import SAVED_MODEL


def write_saved_model(spec: ExportSpec, folder: Path) -> bool:
    """Write a SavedModel of plain ops. Return whether it took the graph of the `template`."""
    if spec.tower:
        towers = Towers.of(spec.model, spec.signatures[SCORE].inputs, spec.quantize)
        tables, endpoints = [*towers.encode.tables.values()], {SCORE: getattr(towers, spec.tower)}
        variables = [towers.encode.item_keys]
    else:
        graph = _Graph(spec)
        encoders = dict.fromkeys(part.encode for part in (graph, graph.retriever) if part)
        variables = [*(each.item_keys for each in encoders), *graph.variables]
        if spec.template and renew(Path(spec.template), variables, folder):
            return True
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
    archive.variables.extend(variables)  # `renew` finds them by their places in this list.
    for table in tables:
        archive.track(table)
    for name, (inputs, _) in spec.signatures.items():
        archive.add_endpoint(
            name, traced_once(endpoints[name], inputs), input_signature=[specs_of(inputs)]
        )
    with naming_the_disk(folder):
        archive.write_out(str(folder), verbose=False)
    _name_axes(folder / SAVED_MODEL, spec.signatures)
    return False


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
        self._mixing = mixing_of(self.model)
        self.filters = Filters(self.encode, spec.spare, bool(self._mixing))
        self.retriever, fields = None, spec.signatures[RECOMMEND].inputs
        if spec.retriever:
            self.retriever = Retriever.of_model(spec.retriever, fields, spec.quantize, self.schema)
        elif spec.shortlisted and retriever_of(self.model) and not spec.blend:
            self.retriever = Retriever.within(self.model.retriever, self.encode, fields)
        self._shortlist = spec.shortlisted
        self._blend, self._attention = spec.blend, scoring_attention(self.model)
        self._bare = self._networks = self._scored = traced(scorer_of(self.model))
        self._ranks = [len(x.shape) for x in networks_for(self.model).outputs]
        if self._mixing:
            self._networks = self._scored = traced(self._mixing.networks)
            self._signals = SignalGraph(self._mixing)
        if spec.compiled:
            networks = networks_for(with_export_forms(spec.served, op_by_op=False))
            self._scored = compiled(networks, self.schema)

    @property
    def variables(self) -> list[tf.Variable]:
        """Those that a refresh changes, but for the items' ids."""
        signals = self._mixing.signals if self._mixing else ()
        layers = (*layers_of(self.model, CachedItems), *signals)
        return [*self.filters.variables, *(w.value for each in layers for w in each.weights)]

    def score(self, request: Tensors) -> Tensors:
        inputs = self.encode(checked(request, self.fields, SCORE))
        return self._outputs(self._mixed(self._run(self._scored, inputs, self._ranks), inputs))

    def _mixed(self, logits: list[tf.Tensor], inputs: Tensors) -> tf.Tensor:
        """Return the model's logits, from those of its networks."""
        if self._mixing is None:
            return logits[0]
        return self._signals.mixed(logits, self._mixing.history_in(inputs), inputs["candidates"])

    def _outputs(self, logits: tf.Tensor) -> Tensors:
        return outputs_of(self.schema.tasks, logits, self._blend)

    def _of_items(self, networks: Function, inputs: Tensors) -> Sequence[tf.Tensor]:
        """Score candidates of which only the item is known."""
        return networks(inputs | self.encode.candidate_inputs(inputs["candidates"]))

    def _ranked_by(self, logits: tf.Tensor) -> tf.Tensor:
        return ranked_by(self.schema.tasks, logits, self._blend)

    def score_examples(self, request: Tensors) -> Tensors:
        given = {name: values for name, values in request.items() if name != "examples"}
        wanted = {name: field for name, field in self.fields.items() if name not in given}
        return self.score(parse_examples(request["examples"], wanted) | given)

    def explain(self, request: Tensors) -> Tensors:
        assert self._attention is not None
        outputs = self._mixing.networks.outputs if self._mixing else [self.model.output]
        both = keras.Model(self.model.input, [*outputs, self._attention.weights])
        inputs = self.encode(checked(request, self.fields, EXPLAIN))
        *logits, weights = self._run(traced(both), inputs, [*self._ranks, 3])
        attention = realign(weights, inputs["history"], self.schema.max_history)
        reply = self._outputs(self._mixed(logits, inputs)) | {"attention": attention}
        if self._mixing is None:
            return reply
        history = self._mixing.history_in(inputs)
        reasons, items = self._signals.reasons(logits, history, inputs["candidates"])
        return reply | {"reasons": reasons, "reason_items": self.encode.item_ids(items)}

    def recommend(self, signature: str, request: Tensors) -> Tensors:
        request = checked(request, self._signatures[signature].inputs, RECOMMEND)
        inputs, schema = self.encode(request), self.schema
        rules = self.filters.encoded(request) if signature == FILTERED else {}
        if schema.exclude_seen:
            rules[EXCLUDED] = tf.concat(
                [inputs["history"], rules.get(EXCLUDED, inputs["history"][:, :0])], 1
            )

        def bare(part: Tensors) -> list[tf.Tensor]:
            return list(map(self._ranked_by, self._of_items(self._bare, part)))

        def retrieve(count: tf.Tensor) -> Ranking:
            if self.retriever:
                found = self.retriever.best(request, rules, self.filters, count)
            else:
                found = best_items(bare, cut_history(inputs, schema) | rules, self.filters, count)
            if self._mixing is None:
                return found
            return self._signals.shortlist(
                self._mixing.history_in(inputs), found, rules, self.filters
            )

        def rerank(found: Ranking) -> tf.Tensor:
            given = inputs | {"candidates": found.items}
            networks = functools.partial(self._of_items, self._networks)
            return self._ranked_by(self._mixed(self._run(networks, given, self._ranks), given))

        second = rerank if self._shortlist else None
        logits, items = top_k(retrieve, second, request["k"], self._shortlist or 0)
        scores = ranked_scores(schema.tasks, logits, self._blend)
        return {
            "items": self.encode.item_ids(items),
            "scores": tf.where(items == PADDING, NO_SCORE, scores),
        }

    def _run(self, function: Function, inputs: Tensors, ranks: list[int]) -> list[tf.Tensor]:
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
