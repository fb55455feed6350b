"""Joins checks, encoding and the model into a function for each signature, in either format."""

import functools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from keras_interest.layers._table import read_rows
from keras_interest.models import schema_of
from keras_interest.models.composed.ensemble import retriever_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.parts.inspecting import blank_in, dot_head_of, layers_of
from keras_interest.models.transforms.attention import scoring_attention
from keras_interest.models.transforms.copying import networks_for, scorer_of
from keras_interest.models.transforms.freezing import CachedItems
from keras_interest.models.transforms.scores import outputs_of, ranked_by, ranked_scores
from keras_interest.recommending.rule_table import rule_table
from keras_interest.recommending.rules import CAPPED, Rules, within_caps
from keras_interest.recommending.similarity import directions, similarities, together_in
from keras_interest.recommending.two_stage import NO_SCORE, Ranking, top_k
from keras_interest.recommending.vectors import item_side
from keras_interest.schema.features import FIRST_ID, PADDING
from keras_interest.schema.inputs import Axis, Fields, names_along
from keras_interest.serving.fields import (
    EXAMPLES,
    EXPLAIN,
    RECOMMEND,
    RECOMMENDING,
    RELATING,
    SCORE,
)
from keras_interest.serving.graph.checks import checked, within_catalogue, within_one_pass
from keras_interest.serving.graph.chunks import (
    RANKED,
    Function,
    best_items,
    by_candidates,
    by_rows,
    in_graph,
    joined,
)
from keras_interest.serving.graph.compiling import compiled
from keras_interest.serving.graph.encoding import (
    Encoder,
    StringEncoder,
    Tensors,
    cut_history,
    realign,
)
from keras_interest.serving.graph.examples import parse_examples
from keras_interest.serving.graph.export_forms import with_export_forms
from keras_interest.serving.graph.filters import Filters
from keras_interest.serving.graph.signals import SignalGraph
from keras_interest.serving.graph.target import is_for_onnx
from keras_interest.serving.graph.towers import Retriever
from keras_interest.serving.graph.tracing import traced
from keras_interest.serving.signature import depends_on_the_slate
from keras_interest.serving.spec import ExportSpec


class Endpoints:
    """The signatures of one export. For ONNX, their strings come as indices.

    Attributes:
        by_name: A function from a request to its reply, for each signature.
        values: The vocabulary of all values that rules can name.
    """

    def __init__(self, spec: ExportSpec) -> None:
        self.model = with_export_forms(spec.served, op_by_op=not is_for_onnx())
        self.schema = schema_of(spec.model)
        self._signatures, self.fields = spec.signatures, spec.signatures[SCORE].inputs
        self.values, table = rule_table(self.schema, spec.spare)
        given = self.schema, self.fields
        self.encode = Encoder(*given) if is_for_onnx() else StringEncoder(*given, self.values)
        self._mixing = mixing_of(self.model)
        blank = blank_in(spec.model, self.schema)
        self.filters = Filters(self.encode, table, blank, bool(self._mixing))
        self.retriever, fields = None, spec.signatures[RECOMMEND].inputs
        if spec.retriever:
            self.retriever = Retriever.of_model(spec.retriever, fields, spec.quantize, self.schema)
        elif spec.first_stage:
            first = retriever_of(self.model) or self.model
            self.retriever = Retriever.within(first, self.encode, fields)
        if self.retriever and spec.index:
            self.retriever.load_index(spec.index)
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
        self._item_vectors = item_side(spec.model, self.model)
        self.by_name = {SCORE: self.score, EXPLAIN: self.explain, EXAMPLES: self.score_examples}
        self.by_name |= {name: functools.partial(self.recommend, name) for name in RECOMMENDING}
        self.by_name |= {name: functools.partial(self.similar, name) for name in RELATING}

    @property
    def tables(self) -> list[keras.Variable]:
        """The model's weights that have a row for each item or user."""
        signals = self._mixing.signals if self._mixing else ()
        layers = (*layers_of(self.model, CachedItems), *signals)
        return [weight for layer in layers for weight in layer.weights]

    @property
    def variables(self) -> list[tf.Variable]:
        """Those that a refresh changes, but for the keys of lookup tables."""
        index = (self.retriever and self.retriever.index) or ()
        return [*self.filters.variables, *index, *(table.value for table in self.tables)]

    def score(self, request: Tensors) -> Tensors:
        inputs = self.encode(checked(request, self.fields, SCORE))
        inputs = within_one_pass(inputs, tf.shape(inputs["candidates"])[1], self.schema.max_history)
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
        fields, schema, shortlist = self._signatures[signature].inputs, self.schema, self._shortlist
        request = within_catalogue(checked(request, fields, signature), schema.items.size)
        if not dot_head_of(self.model):
            ranked = tf.maximum(tf.reduce_max(request["k"]), shortlist or 0)
            scored = ranked if self.retriever else schema.items.size
            request = within_one_pass(request, scored, schema.max_history)
        inputs, retriever = self.encode(request), self.retriever
        vectors = retriever.user_vectors(request) if retriever else None

        def best(rules: Rules, k: tf.Tensor) -> Ranking:
            retrieve = functools.partial(self._retrieved, inputs, vectors, rules)
            rerank = functools.partial(self._reranked, inputs) if shortlist else None
            return top_k(retrieve, rerank, k, shortlist or 0)

        seen = inputs["history"] if schema.exclude_seen else None
        logits, items = self._within_rules(best, request, fields, seen, shortlist)
        return self._reply(Ranking(ranked_scores(schema.tasks, logits, self._blend), items))

    def _retrieved(
        self, inputs: Tensors, vectors: tf.Tensor, rules: Rules, count: tf.Tensor
    ) -> Ranking:
        """Return the first stage's best items, merged with those that any signals propose."""
        retriever, filters, exact = self.retriever, self.filters, None
        if retriever is None:
            given = cut_history(inputs, self.schema) | rules
            exact = best_items(self._bare_logits, given, filters, count)
        elif retriever.index is None:
            exact = retriever.best(vectors, rules, filters, count)
        if exact and not self._mixing:
            return exact

        def of_rows(rows: slice) -> Ranking:
            own = {name: values[rows] for name, values in rules.items()}
            allowed = filters.allowed(own, tf.shape(inputs["history"][rows])[0])
            if retriever and not exact:
                found = retriever.best_in_index(vectors[rows], allowed, filters, count)
            else:
                found = Ranking(*(values[rows] for values in exact or ()))
            if self._mixing is None:
                return found
            return self._signals.shortlist(self._mixing.history_in(inputs)[rows], found, allowed)

        total = tf.shape(inputs["history"])[0]
        return Ranking(*joined(of_rows, total, filters.rows_at_once, RANKED))

    def _bare_logits(self, inputs: Tensors) -> list[tf.Tensor]:
        return list(map(self._ranked_by, self._of_items(self._bare, inputs)))

    def _reranked(self, inputs: Tensors, found: Ranking) -> tf.Tensor:
        given = inputs | {"candidates": found.items}
        networks = functools.partial(self._of_items, self._networks)
        return self._ranked_by(self._mixed(self._run(networks, given, self._ranks), given))

    def similar(self, signature: str, request: Tensors) -> Tensors:
        fields, together = self._signatures[signature].inputs, together_in(self.model)
        request = within_catalogue(checked(request, fields, signature), self.schema.items.size)
        items = self.encode.item_indices(request["items"])

        def directions_of(some: tf.Tensor) -> tf.Tensor:
            return directions(self._item_vectors(some), read_rows(self.filters.described, some))

        def scores_of(part: Tensors) -> list[tf.Tensor]:
            own, others = part["items"], part["candidates"][0]
            found = similarities(own, part["vector"], directions_of(others), others[0], together)
            # A page may ask about an item before a refresh has added it. It gets an empty list.
            return [tf.where(own[:, None] < FIRST_ID, NO_SCORE, found)]

        def best(rules: Rules, k: tf.Tensor) -> Ranking:
            inputs = {"items": items, "vector": own, "history": own[:, :0], **rules}
            first = functools.partial(best_items, scores_of, inputs, self.filters, blank_last=False)
            return top_k(first, None, k, 0)

        own = directions_of(items)
        return self._reply(self._within_rules(best, request, fields, items[:, None], None))

    def _within_rules(
        self,
        best: Callable[[Rules, tf.Tensor], Ranking],
        request: Tensors,
        fields: Fields,
        excluded: tf.Tensor | None,
        shortlist: int | None,
    ) -> Ranking:
        """Return the `best` items under the request's filters, and within any of its caps."""
        rules, k = self.filters.encoded(request, fields, excluded), request["k"]
        if "at_most" not in names_along(Axis.FILTER, fields):
            return best(rules, k)
        sizes = tf.maximum(k, shortlist or CAPPED)
        return within_caps(lambda own: best(own, sizes), self.filters.table, rules, k, in_graph)

    def _reply(self, found: Ranking) -> Tensors:
        scores = tf.where(found.items == PADDING, NO_SCORE, found.logits)
        return {"items": self.encode.item_ids(found.items), "scores": scores}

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
