"""Builds the ONNX nodes that encode strings as `Feature.encode` does. No converter can."""

import itertools
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from keras_interest.schema import normalisation
from keras_interest.schema.conditions import NUMBER, OPERATORS
from keras_interest.schema.features import (
    FIRST_ID,
    LONGEST_HASHED,
    PADDING,
    UNKNOWN,
    Categorical,
    HashedVocabulary,
    MultiValued,
    Vocabulary,
)
from keras_interest.serving.fields import refusal_name

OPSETS = {"": 20, "ai.onnx.ml": 2, "com.microsoft": 1}

_TRIM, _WHOLE_NUMBER, *_WORDS = normalisation.VALUE_RULES
_SIGNS = {"where": "=<>!", "at_most": ":"}


class StringNodes:
    """Collects the nodes that turn strings into indices. Its methods refer to tensors by name.

    ONNX can match a pattern, but not replace one. So where a value would need more than to lose
    its spaces or its `.0`, the request is refused.
    """

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._numbers = itertools.count()

    def add(self, op: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Add a node, and return its first output. Inputs that aren't names become constants."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        results = [f"strings/{next(self._numbers)}" for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attributes))
        return results[0]

    def _constant(self, values: Any) -> str:
        array = np.asarray(values)
        array = array.astype(object) if array.dtype.kind == "U" else array
        return self.add("Constant", value=numpy_helper.from_array(array))

    def refuse(self, faulty: str, message: str) -> str:
        """Add a node that fails with the message if any of `faulty` is true, and else gives 0."""
        counts = self.add("Concat", [1], self.add("Cast", faulty, to=TensorProto.INT64), axis=0)
        name = refusal_name(message, next(self._numbers))
        return self.add("Reshape", [0], self.add("ReduceSum", counts), name=name)

    def conditions(self, name: str, columns: Vocabulary, values: Vocabulary) -> str:
        """Add the nodes that read `where` or `at_most`, and return its `Conditions` `(B, R, 4)`."""
        texts = head = self.add("Reshape", name, [-1])
        operators = self.add("Where", self._matches(texts, "."), UNKNOWN, PADDING)
        value, signs = self.add("Where", self._matches(texts, "."), [""], [""]), _SIGNS[name]
        # Of two operators that both match, as < and <= do, the later one stays.
        for operator in (each for each in OPERATORS.values if each[0] in signs):
            has = self._matches(texts, f"^[^{signs}]*{operator}")
            operators = self.add("Where", has, OPERATORS.encode(operator).item(), operators)
            parts = self._parts(texts, operator, 2, most=1)
            value = self.add("Where", has, self.add("Gather", parts, 1, axis=1), value)
            head = self.add("Where", has, self.add("Gather", parts, 0, axis=1), head)
        head = self.add("Where", self.add("Equal", operators, UNKNOWN), [""], head)
        number = self.add("Where", self._matches(value, f"^{NUMBER}$"), value, ["nan"])
        found = (
            self._of_values(head, columns, name),
            operators,
            self._of_values(value, values, name),
        )
        floats = (self.add("Cast", x, to=TensorProto.FLOAT) for x in (*found, number))
        joined = self.add("Concat", *(self.add("Unsqueeze", x, [1]) for x in floats), axis=1)
        shape = self.add("Concat", self.add("Shape", name), [4], axis=0)
        return self.add("Reshape", joined, shape, allowzero=1)

    def encoded(self, name: str, feature: Categorical | MultiValued) -> str:
        """Add the nodes that encode one input, and return its int32 indices."""
        cells, shape = self.add("Reshape", name, [-1]), self.add("Shape", name)
        if isinstance(feature, MultiValued):
            indices = self._of_lists(cells, feature, name)
            shape = self.add("Concat", shape, [feature.max_values], axis=0)
        else:
            indices = self._of_values(cells, feature.vocabulary, name)
        indices = self.add("Reshape", indices, shape, allowzero=1)
        return self.add("Cast", indices, to=TensorProto.INT32)

    def _of_lists(self, cells: str, feature: MultiValued, name: str) -> str:
        whole = self._listed(cells, feature.vocabulary)
        is_value = self.add("Greater", whole, UNKNOWN)
        lists = self.add("Where", is_value, [""], cells)
        other = [
            normalisation.BRACKETED.removeprefix("(?s)"),
            *(p for p, _ in normalisation.separator_rules(feature.separator)),
        ]
        refused = self.refuse(
            self._matches(self._first(lists), *other),
            f"In {name}, put bars between the values of a list.",
        )
        parts = self._parts(lists, normalisation.SEPARATOR, feature.max_values)
        indices = self._of_values(self.add("Reshape", parts, [-1]), feature.vocabulary, name)
        indices = self.add("Reshape", indices, [-1, feature.max_values])
        # A cell that is one known value is no list, whatever it holds.
        alone = self.add("Unsqueeze", self.add("Where", is_value, whole, refused), [1])
        return self.add(
            "Add", indices, self.add("Mul", alone, np.eye(feature.max_values, dtype=int)[0])
        )

    def _of_values(self, texts: str, vocabulary: Vocabulary, name: str) -> str:
        """Encode texts `(N,)`. Only those that aren't found as they stand are normalised."""
        given = self._listed(texts, vocabulary)
        places = self.add("Transpose", self.add("NonZero", self.add("Equal", given, UNKNOWN)))
        odd = self._first(self.add("Gather", texts, self.add("Reshape", places, [-1])))
        refused = self.refuse(
            self._matches(odd, _TRIM[0]), f"In {name}, a value has blanks around it."
        )
        number = self._first(self._first(odd, "."), ",")
        odd = self.add("Where", self._matches(odd, _WHOLE_NUMBER[0]), number, odd)
        for pattern, word in _WORDS:
            odd = self.add("Where", self._matches(odd, pattern), [word], odd)
        if isinstance(vocabulary, HashedVocabulary):
            found = self._hashed(odd, vocabulary.buckets)
        else:
            found = self._listed(odd, vocabulary)
        return self.add("ScatterND", given, places, self.add("Add", found, refused))

    def _listed(self, texts: str, vocabulary: Vocabulary) -> str:
        indices = [PADDING, *range(FIRST_ID, FIRST_ID + len(vocabulary.values))]
        table: dict[str, Any] = {"keys_strings": ["", *vocabulary.values], "values_int64s": indices}
        return self.add("LabelEncoder", texts, domain="ai.onnx.ml", default_int64=UNKNOWN, **table)

    def _hashed(self, texts: str, buckets: int) -> str:
        hashes = self.add("MurmurHash3", texts, domain="com.microsoft", seed=0, positive=1)
        buckets_of = self.add("Mod", self.add("Cast", hashes, to=TensorProto.INT64), buckets)
        too_long = self._matches(texts, f"^.{{{LONGEST_HASHED + 1}}}")
        indices = self.add("Where", too_long, UNKNOWN, self.add("Add", buckets_of, FIRST_ID))
        return self.add("Where", self._matches(texts, "^$"), PADDING, indices)

    def _matches(self, texts: str, *patterns: str) -> str:
        return self.add("RegexFullMatch", texts, pattern=f"(?s).*(?:{'|'.join(patterns)}).*")

    def _first(self, texts: str, separator: str = "") -> str:
        """Return each text up to the separator or, without one, stripped of outer spaces."""
        return self.add("Reshape", self._parts(texts, separator, 1), [-1])

    def _parts(self, texts: str, separator: str, count: int, most: int = 0) -> str:
        """Split texts into their first parts `(N, count)`. A dummy text ensures that width."""
        texts = self.add("Concat", [separator.join("x" * count)], texts, axis=0)
        most = most or (count if separator else 0)
        parts = self.add("StringSplit", texts, outputs=2, delimiter=separator, maxsplit=most)
        return self.add("Slice", parts, [1, 0], [np.iinfo(np.int64).max, count])
