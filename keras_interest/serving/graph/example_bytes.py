"""Takes serialised `tf.Example`s apart, and puts them together again, before they are parsed.

TensorFlow's parser quotes an example that it can't read, and a server that batches sends that error
to every caller in the batch. These ops quote nothing, and what they write is always readable.
"""

from collections.abc import Iterable

import tensorflow as tf
from google.protobuf import descriptor_pb2

# An example is a list of lists of entries, each with a name and a feature. They all stay bytes.
_LIST, _ENTRY = "List", "Entry"
_FIELDS = {_LIST: ["parts"], _ENTRY: ["name", "feature"]}
# Shorter names are one typo away from too many others.
_SHORTEST_MISSPELT = 4


def _messages() -> bytes:
    files, field = descriptor_pb2.FileDescriptorSet(), descriptor_pb2.FieldDescriptorProto
    file = files.file.add(name="example_bytes.proto")
    for message, names in _FIELDS.items():
        fields = file.message_type.add(name=message).field
        label = field.LABEL_REPEATED if message == _LIST else field.LABEL_OPTIONAL
        for number, name in enumerate(names, 1):
            fields.add(name=name, number=number, type=field.TYPE_BYTES, label=label)
    return b"bytes://" + files.SerializeToString()


def rewritten(examples: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Return the re-encoded examples `(B,)`, and their features' names `(B, N)`, padded."""
    _, (lists,) = _decoded(examples, _LIST)
    counts, (entries,) = _decoded(tf.strings.reduce_join(lists, axis=1), _LIST)
    sizes, (names, features) = _decoded(entries, _ENTRY)
    entries = _encoded(tf.ones_like(sizes), [names, features], _ENTRY)
    lists = _encoded(counts, [entries], _LIST)
    return _encoded(tf.ones_like(counts), [lists[:, None]], _LIST), names[..., 0]


def misspellings(name: str) -> str:
    """Return a pattern for the name in any case, with other punctuation, or with one typo."""
    letters = name.replace("_", "")
    forms: Iterable[list[str]] = [list(letters)]
    if len(letters) >= _SHORTEST_MISSPELT:
        splits = [(list(letters[:n]), list(letters[n:])) for n in range(len(letters) + 1)]
        slips = ([*a, ".?", *b[skip:]] for a, b in splits for skip in (0, 1))
        forms = [*slips, *([*a, *b[1::-1], *b[2:]] for a, b in splits)]
    return f"(?i){'|'.join(dict.fromkeys('[-_ ]*'.join(form) for form in forms))}"


def _decoded(messages: tf.Tensor, kind: str) -> tuple[tf.Tensor, list[tf.Tensor]]:
    names = _FIELDS[kind]
    return tf.io.decode_proto(messages, kind, names, [tf.string] * len(names), _messages())


def _encoded(sizes: tf.Tensor, values: list[tf.Tensor], kind: str) -> tf.Tensor:
    return tf.io.encode_proto(sizes, values, _FIELDS[kind], kind, _messages())
