"""Converts the numeric part of `serving_default`, and puts the lookup of strings before it."""

from importlib.metadata import version as version_of
from pathlib import Path

import keras
import onnx
import tensorflow as tf
from onnx import TensorProto, helper

from keras_interest._isolation import silence
from keras_interest.errors import ExportError
from keras_interest.models import schema_of
from keras_interest.models.composed.mixing import features_of, mixing_of
from keras_interest.models.transforms.copying import networks_for
from keras_interest.models.transforms.scores import outputs_of
from keras_interest.schema.features import Categorical, MultiValued
from keras_interest.schema.inputs import Axis, Field, Fields, names_along
from keras_interest.serving.fields import REFUSED, SCORE
from keras_interest.serving.graph.checks import Rule, rules_for
from keras_interest.serving.graph.encoding import Tensors, cut_history, with_derived
from keras_interest.serving.graph.export_forms import with_export_forms
from keras_interest.serving.onnx_graph.converting import to_onnx
from keras_interest.serving.onnx_graph.strings import OPSETS, StringNodes
from keras_interest.serving.signature import ONNX_LIMITS
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import ONNX

_TYPES = {"string": TensorProto.STRING, "float32": TensorProto.FLOAT, "int64": TensorProto.INT64}
_IR_VERSION = 9  # The file format of opset 20.
_GUARD, _GIVEN = "guard_number_", "given-"


def write_onnx(spec: ExportSpec, folder: Path) -> None:
    """Write one file, with the weights and the vocabularies in it."""
    schema, (inputs, outputs) = schema_of(spec.model), spec.signatures[SCORE]
    features = {n: each.feature for n, each in schema.inputs.items() if n in inputs}
    listed = {n: f for n, f in features.items() if isinstance(f, Categorical | MultiValued)}
    size = sum(w.numpy().nbytes for w in spec.served.weights)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise ExportError(
            f"An ONNX file holds 2 GB, and the weights are {size / 1e9:.1f} GB. Quantise them, or "
            "export a SavedModel."
        )
    strings = StringNodes()
    given = {name: name for name in inputs} | strings.encoded(listed)
    specs = {
        name: tf.TensorSpec(schema.inputs[name].shape, tf.int32, _GIVEN + name)
        if name in listed
        else tf.TensorSpec(field.shape, field.dtype, _GIVEN + name)
        for name, field in inputs.items()
    }
    model = _converted(spec, specs)
    graph = model.graph
    links = [helper.make_node("Identity", [x], [specs[name].name]) for name, x in given.items()]
    for node in reversed([*strings.nodes, *links]):
        graph.node.insert(0, node)
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    graph.input.extend(_declared(name, field) for name, field in inputs.items())
    graph.output.extend(_declared(name, field) for name, field in outputs.items())
    model.ClearField("opset_import")
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in OPSETS.items())
    model.ir_version, graph.name, graph.doc_string = _IR_VERSION, spec.model.name, ""
    model.producer_name, model.producer_version = "keras_interest", version_of("keras_interest")
    folder.mkdir()
    (folder / ONNX).write_bytes(model.SerializeToString())


def _converted(spec: ExportSpec, specs: dict[str, tf.TensorSpec]) -> onnx.ModelProto:
    served, schema = with_export_forms(spec.served, op_by_op=False), schema_of(spec.model)
    model, mixing = networks_for(served), mixing_of(served)
    fields, messages = spec.signatures[SCORE].inputs, list[str]()

    def scores(*tensors: tf.Tensor) -> Tensors:
        request = dict(zip(specs, tensors, strict=True))
        rules = _rules(request, fields, schema.max_history)
        messages[:] = [message.rpartition(". ")[0] + "." for _, message, _ in rules]
        request = _obeying(request, rules)
        whole = with_derived(request, request, schema)
        inputs = cut_history(whole, schema)
        # Some layers can't take an axis without entries.
        count = tf.shape(inputs["candidates"])[1]
        for name in inputs.keys() & names_along(Axis.CANDIDATE, schema.inputs):
            rest = [(0, 0)] * (inputs[name].shape.rank - 2)
            inputs[name] = tf.pad(inputs[name], [(0, 0), (0, tf.maximum(1 - count, 0)), *rest])
        logits = model({name: inputs[name] for name in model.input}, training=False)
        if mixing:
            features = features_of(mixing.signals, mixing.history_in(whole), inputs["candidates"])
            logits = mixing.mixed(keras.tree.flatten(logits), features)
        return outputs_of(schema.tasks, keras.ops.cast(logits, "float32")[:, :count], spec.blend)

    with silence():
        converted = to_onnx(
            tf.function(scores, autograph=False).get_concrete_function(*specs.values())
        )
    for node in converted.graph.node:
        if node.op_type == "Reshape" and node.name.startswith(_GUARD):
            node.name = REFUSED + messages[int(node.name.removeprefix(_GUARD))]
    return converted


def _rules(request: Tensors, fields: Fields, max_history: int) -> list[Rule]:
    rows, count = tf.unstack(tf.shape(request["candidates"]))
    events, most = tf.minimum(tf.shape(request["history"])[1], max_history), ONNX_LIMITS["pairs"]
    message = f"Rows times candidates times events must be at most {most:,}. They are"
    pairs = events <= most // tf.maximum(rows * count, 1), message, list[tf.Tensor]()
    return [*rules_for(request, fields, SCORE), pairs]


def _obeying(request: Tensors, rules: list[Rule]) -> Tensors:
    """Make the request depend on a reshape for each rule, which fails where the rule is broken."""
    zero = tf.constant([0])
    for number, (holds, *_) in enumerate(rules):
        zero = tf.reshape(zero, [1 + tf.cast(~holds, tf.int32)], name=f"{_GUARD}{number}")
    return {
        name: values + tf.cast(tf.reduce_sum(zero), values.dtype)
        for name, values in request.items()
    }


def _declared(name: str, field: Field) -> onnx.ValueInfoProto:
    """Declare an input or an output. Its free dimensions' names tell a client how to pad it."""
    free = ["rows"] + [field.dimension] * (field.axis is not Axis.REQUEST)
    return helper.make_tensor_value_info(name, _TYPES[field.dtype], [*free, *field.value_shape])
