"""Defines the kinds of feature, and how each turns raw values into a model's input."""

import string
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, get_args

import mmh3
import numpy as np
from numpy.typing import ArrayLike

from keras_interest.schema import subwords
from keras_interest.schema.normalisation import SEPARATOR, normalised, normalised_list, text_of

PADDING = 0
UNKNOWN = 1
FIRST_ID = 2

# A value of more characters is unknown, so that no request can keep a server hashing.
LONGEST_HASHED = 256

_TEXTS_AT_ONCE = 4096


class Vocabulary:
    """Gives each string an index from 2 up. Index 0 is padding, written `""`, and 1 is unknown.

    Examples:
        >>> Vocabulary(["tea", "rice"]).encode(["rice", "", "salt"]).tolist()
        [3, 0, 1]
    """

    def __init__(self, values: Iterable[Any]) -> None:
        self.values = tuple(str(value) for value in values)
        if len({"", *self.values}) != len(self.values) + 1:
            raise ValueError("A vocabulary's values must be distinct, and none may be empty.")

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {"": PADDING} | {value: i for i, value in enumerate(self.values, FIRST_ID)}

    @property
    def size(self) -> int:
        """The number of indices, padding and unknown included."""
        return len(self) + FIRST_ID

    def encode(self, values: ArrayLike) -> np.ndarray:
        """Return the index of each value, in an array of the same shape.

        A value that isn't found as it is given is normalised and looked up again, so that `20.0`
        finds `20`, and `True` finds `true`.
        """
        array = np.asarray(values, dtype=object)
        indices = [self._index(text_of(value)) for value in array.flat]
        return np.array(indices, np.int32).reshape(array.shape)

    def _index(self, text: str) -> int:
        index = self._indices.get(text)
        return self._indices.get(normalised(text), UNKNOWN) if index is None else index

    def decode(self, indices: Iterable[int]) -> list[str]:
        """Return the value of each index. Padding and unknown give `""`."""
        return [self.values[i - FIRST_ID] if i >= FIRST_ID else "" for i in indices]

    def __contains__(self, value: str) -> bool:
        return self._indices.get(value, PADDING) != PADDING

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.to_plain() == other.to_plain()

    def __hash__(self) -> int:
        return hash(self.to_plain())

    def __repr__(self) -> str:
        return f"Vocabulary({len(self)} values)"

    def to_plain(self) -> Any:
        """Return the vocabulary as a value that JSON can hold."""
        return self.values

    @staticmethod
    def from_plain(plain: Any) -> "Vocabulary":
        """Rebuild a vocabulary from `to_plain`. Its strings are interned, so schemas share them."""
        if isinstance(plain, int):
            return HashedVocabulary(plain)
        return Vocabulary(map(sys.intern, plain))


class HashedVocabulary(Vocabulary):
    """A vocabulary that lists no values, and hashes any string to one of `buckets` indices.

        index = 2 + MurmurHash3(normalised value, in UTF-8) mod buckets

    The hash is the unsigned 32-bit one, of seed 0. A value of over 256 characters is unknown.

    Examples:
        >>> HashedVocabulary(1000).encode(["tea", "", "7", " 7.0"]).tolist()
        [166, 0, 330, 330]
    """

    def __init__(self, buckets: int) -> None:
        super().__init__(())
        if buckets < 1:
            raise ValueError(f"`buckets` must be positive. Received: buckets={buckets}")
        self.buckets = buckets

    def _index(self, text: str) -> int:
        if not 0 < len(text := normalised(text)) <= LONGEST_HASHED:
            return UNKNOWN if text else PADDING
        return FIRST_ID + mmh3.hash(text.encode(), signed=False) % self.buckets

    def decode(self, indices: Iterable[int]) -> list[str]:
        """Return a name for each index's bucket. Padding and unknown give `""`."""
        return [f"bucket {i - FIRST_ID}" if i >= FIRST_ID else "" for i in indices]

    def __len__(self) -> int:
        return self.buckets

    def __repr__(self) -> str:
        return f"HashedVocabulary({self.buckets})"

    def to_plain(self) -> int:
        """Return the number of buckets, which is all that JSON needs to hold."""
        return self.buckets


@dataclass(frozen=True)
class Categorical:
    """A feature with one value from a set, such as a brand. `""` is a missing value."""

    name: str
    vocabulary: Vocabulary

    kind: ClassVar[str] = "categorical"
    dtype: ClassVar[str] = "int32"
    shape: ClassVar[tuple[int, ...]] = ()
    missing: ClassVar[float] = PADDING

    def encode(self, values: ArrayLike) -> np.ndarray:
        """Map strings `(...)` to indices `(...)`."""
        return self.vocabulary.encode(values)


@dataclass(frozen=True)
class MultiValued:
    """A feature with several values from a set: `"Comedy|Drama"` or `"['Comedy', 'Drama']"`.

    Args:
        name: The feature's name.
        vocabulary: The values that it can take.
        max_values: How many of a cell's values are used, from the first.
        separator: What else may stand between values, such as a comma or a space.
    """

    name: str
    vocabulary: Vocabulary
    max_values: int = 16
    separator: str = SEPARATOR

    kind: ClassVar[str] = "multi-valued"
    dtype: ClassVar[str] = "int32"
    missing: ClassVar[float] = PADDING

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.max_values,)

    @staticmethod
    def split(text: str) -> list[str]:
        """Return the values in a cell that has bars between them."""
        return [value.strip(string.whitespace) for value in text.split(SEPARATOR)] if text else []

    def encode(self, values: ArrayLike) -> np.ndarray:
        """Map strings `(...)` to indices `(..., max_values)`."""
        array = np.asarray(values, dtype=object)
        cells = np.full((array.size, self.max_values), "", dtype=object)
        for cell, value in zip(cells, array.flat, strict=True):
            text = text_of(value)
            if text not in self.vocabulary:
                text = normalised_list(text, self.separator)
            parts = self.split(text)[: self.max_values]
            cell[: len(parts)] = parts
        return self.vocabulary.encode(cells).reshape(array.shape + self.shape)


@dataclass(frozen=True)
class Numeric:
    """A feature that is a number, such as a price, which the model scales. NaN is missing."""

    name: str
    mean: float = 0.0
    scale: float = 1.0

    kind: ClassVar[str] = "numeric"
    dtype: ClassVar[str] = "float32"
    shape: ClassVar[tuple[int, ...]] = ()

    @property
    def missing(self) -> float:
        return self.mean

    def encode(self, values: ArrayLike) -> np.ndarray:
        """Map numbers `(...)` to finite ones `(...)`."""
        return _finite(values, self.missing)


@dataclass(frozen=True)
class Vector:
    """A feature that is a precomputed vector, such as an image's embedding. NaN is missing."""

    name: str
    width: int
    scale: float = 1.0

    kind: ClassVar[str] = "vector"
    dtype: ClassVar[str] = "float32"
    missing: ClassVar[float] = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def encode(self, values: ArrayLike) -> np.ndarray:
        """Map numbers `(..., width)` to finite ones `(..., width)`."""
        return _finite(values, self.missing)


@dataclass(frozen=True)
class Text:
    """A feature of free text, split into subwords. Symbols other than `!` and `?` are dropped.

    Args:
        name: The feature's name.
        vocabulary: WordPiece tokens. One that continues a word starts with `##`.
        max_tokens: A text is cut to this many tokens.
        lowercase: Whether case and accents are dropped.
        protected: The terms that are kept whole wherever a text has them, symbols and
            spaces included.

    Examples:
        >>> title = Text.learn("title", ["C++ primer", "A primer?"], protected=["C++"])
        >>> title.vocabulary.decode(title.encode("*** c++ Primer!")[:2])
        ['c++', 'primer']
    """

    name: str
    vocabulary: Vocabulary
    max_tokens: int = 256
    lowercase: bool = True
    protected: Sequence[str] = ()

    kind: ClassVar[str] = "text"
    dtype: ClassVar[str] = "int32"
    missing: ClassVar[float] = PADDING

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.max_tokens,)

    @classmethod
    def learn(
        cls,
        name: str,
        texts: Iterable[str],
        max_tokens: int = 256,
        vocabulary: int | str = 8000,
        protected: Iterable[str] = (),
    ) -> "Text":
        """Return a text feature whose vocabulary is learned from the texts, or is a BERT model's.

        Args:
            name: The feature's name.
            texts: What a vocabulary is learned from.
            max_tokens: A text is cut to this many tokens.
            vocabulary: The size of the vocabulary to learn, or a BERT model's folder or hub name.
            protected: Terms to keep whole.
        """
        if isinstance(vocabulary, str):
            tokens, lowercase = subwords.bert_tokens(vocabulary)
        else:
            limit, lowercase = max_tokens * subwords.CHARACTERS_PER_TOKEN, True
            plain = (subwords.plain_form(text[:limit], lowercase) for text in texts)
            tokens = subwords.learn_tokens(plain, vocabulary)
        terms = sorted({subwords.plain_form(term, lowercase) for term in protected} - {""})
        return cls(name, Vocabulary(dict.fromkeys(tokens + terms)), max_tokens, lowercase, terms)

    def encode(self, values: ArrayLike) -> np.ndarray:
        """Map strings `(...)` to tokens `(..., max_tokens)`. What isn't a string is missing."""
        array, limit = np.asarray(values, object), self.max_tokens * subwords.CHARACTERS_PER_TOKEN
        texts = [text[:limit] if isinstance(text, str) else "" for text in array.flat]
        split = subwords.splitter(self.vocabulary.values, self.protected)
        tokens = np.zeros((len(texts), self.max_tokens), np.int32)
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            part = [
                subwords.plain_form(t, self.lowercase)
                for t in texts[start : start + _TEXTS_AT_ONCE]
            ]
            for row, indices in zip(tokens[start:], split(part), strict=False):
                row[: len(indices)] = indices[: self.max_tokens]
        return tokens.reshape(array.shape + self.shape)


Feature = Categorical | MultiValued | Numeric | Vector | Text

_KINDS: dict[str, type[Feature]] = {kind.kind: kind for kind in get_args(Feature)}


def all_missing(feature: Feature, *shape: int) -> np.ndarray:
    """Return encoded values of the given leading shape, all of them missing."""
    return np.full(shape + feature.shape, feature.missing, feature.dtype)


def feature_to_dict(feature: Feature) -> dict[str, Any]:
    """Return the feature as plain values, for JSON."""
    fields = {k: v.to_plain() if isinstance(v, Vocabulary) else v for k, v in vars(feature).items()}
    return {"kind": feature.kind, **fields}


def feature_from_dict(fields: dict[str, Any]) -> Feature:
    """Rebuild a feature from what `feature_to_dict` returned."""
    fields = {k: Vocabulary.from_plain(v) if k == "vocabulary" else v for k, v in fields.items()}
    return _KINDS[fields.pop("kind")](**fields)


def _finite(values: ArrayLike, missing: float) -> np.ndarray:
    array = np.asarray(values, np.float32)
    return np.where(np.isfinite(array), array, np.float32(missing))
