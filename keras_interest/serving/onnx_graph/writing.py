"""Converts each signature's numeric part to ONNX, and puts the work on strings around it."""

from importlib.metadata import version as version_of
from pathlib import Path

import keras
import onnx
import tensorflow as tf
from onnx import TensorProto, helper, numpy_helper

from keras_interest._isolation import silence
from keras_interest.errors import ExportError
from keras_interest.recommending.rules import Conditions
from keras_interest.schema.conditions import FORMS
from keras_interest.schema.features import Categorical, MultiValued, Vocabulary
from keras_interest.schema.inputs import Axis, Field
from keras_interest.serving.fields import SIMILAR, onnx_output, refusal_name
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.graph.endpoints import Endpoints
from keras_interest.serving.graph.target import GUARD, OnnxTrace, onnx_trace
from keras_interest.serving.onnx_graph.converting import to_onnx
from keras_interest.serving.onnx_graph.loops import inputs_of, make_loop
from keras_interest.serving.onnx_graph.strings import OPSETS, StringNodes
from keras_interest.serving.signature import Signature
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import ONNX_FILES

_TYPES = {"string": TensorProto.STRING, "float32": TensorProto.FLOAT}
_TYPES |= {"int32": TensorProto.INT32, "int64": TensorProto.INT64}
_IR_VERSION = 9  # The file format of opset 20.
_GIVEN, _TABLE, _INDICES = "given-", "table-", "item-indices"


def write_onnx(spec: ExportSpec, folder: Path) -> None:
    """Write a file for each signature, with the weights and the vocabularies in it."""
    size = sum(w.numpy().nbytes for w in spec.served.weights)
    if size > onnx.checker.MAXIMUM_PROTOBUF:
        raise ExportError(
            f"An ONNX file holds 2 GB, and the weights are {size / 1e9:.1f} GB. Quantise them, or "
            "export a SavedModel."
        )
    folder.mkdir()
    token = onnx_trace.set(trace := OnnxTrace())
    try:
        endpoints = Endpoints(spec)
        for name, signature in spec.signatures.items():
            model = _model(endpoints, name, signature, trace)
            (folder / ONNX_FILES[name]).write_bytes(model.SerializeToString())
    finally:
        onnx_trace.reset(token)


def _model(
    endpoints: Endpoints, name: str, signature: Signature, trace: OnnxTrace
) -> onnx.ModelProto:
    strings, (inputs, outputs) = StringNodes(), signature
    given = {key: _encoded(strings, endpoints, name, key, field) for key, field in inputs.items()}
    specs = [tf.TensorSpec(shape, dtype, _GIVEN + key) for key, (_, shape, dtype) in given.items()]
    # tf2onnx copies its constants many times, so the large ones are inputs until it has finished.
    tables = {f"{_TABLE}{number}": table for number, table in enumerate(endpoints.tables)}
    table_specs = [tf.TensorSpec(table.shape, table.dtype, key) for key, table in tables.items()]

    def reply(tensors: list[tf.Tensor], values: list[tf.Tensor]) -> Tensors:
        trace.loops.clear()
        with keras.StatelessScope(list(zip(tables.values(), values, strict=True))):
            found = endpoints.by_name[name](dict(zip(given, tensors, strict=True)))
        found = {_INDICES if outputs[n].dtype == "string" else n: x for n, x in found.items()}
        # As outputs, the marks are all kept.
        marks = tf.nest.flatten(trace.loops)
        return found | {f"mark-{number}": mark for number, mark in enumerate(marks)}

    with silence():
        function = tf.function(reply, autograph=False).get_concrete_function(specs, table_specs)
        model = to_onnx(function)
    graph = model.graph
    for node in graph.node:
        if node.op_type == "Reshape" and node.name.startswith(GUARD):
            node.name = refusal_name(trace.refusals[int(node.name.removeprefix(GUARD))], node.name)
    for before, after in trace.loops:
        starts, ends = ([mark.op.name for mark in marks] for marks in (before, after))
        make_loop(graph, starts, ends, [_TYPES[mark.dtype.name] for mark in before])
    links = [helper.make_node("Identity", [x], [_GIVEN + key]) for key, (x, *_) in given.items()]
    for node in reversed([*strings.nodes, *links]):
        graph.node.insert(0, node)
    for key in (key for key, field in outputs.items() if field.dtype == "string"):
        strings.nodes.clear()
        ids = strings.add("Gather", ["", "", *endpoints.schema.items.values], _INDICES)
        graph.node.extend(
            [*strings.nodes, helper.make_node("Identity", [ids], [onnx_output(key, inputs)])]
        )
    read = {key for node in graph.node for key in inputs_of(node)}
    for key in (key for key in tables if key in read):
        graph.initializer.append(numpy_helper.from_array(tables[key].numpy(), key))
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    graph.input.extend(_declared(key, field) for key, field in inputs.items())
    graph.output.extend(
        _declared(onnx_output(key, inputs), field) for key, field in outputs.items()
    )
    model.ClearField("opset_import")
    model.opset_import.extend(helper.make_opsetid(*pair) for pair in OPSETS.items())
    model.ir_version, graph.name, graph.doc_string = _IR_VERSION, endpoints.model.name, ""
    model.producer_name, model.producer_version = "keras_interest", version_of("keras_interest")
    return model


def _encoded(
    strings: StringNodes, endpoints: Endpoints, signature: str, name: str, field: Field
) -> tuple[str, tuple[int | None, ...], str]:
    """Return the tensor that holds an input as numbers, and that tensor's shape and type."""
    schema = endpoints.schema
    if field.dtype != "string":
        return name, field.shape, field.dtype
    if field.axis is Axis.FILTER and name in FORMS:
        found = strings.conditions(name, Vocabulary(schema.rule_columns), endpoints.values)
        return found, (*field.shape, len(Conditions._fields)), "float32"
    names_items = field.axis is Axis.FILTER or signature == SIMILAR
    feature = schema.inputs["candidates" if names_items else name].feature
    assert isinstance(feature, Categorical | MultiValued)
    return strings.encoded(name, feature), field.shape + feature.shape, "int32"


def _declared(name: str, field: Field) -> onnx.ValueInfoProto:
    """Declare an input or an output. Its free dimensions' names tell a client how to pad it."""
    # ONNX takes dimensions of one name to be equally long, and each filter has its own length.
    own = f"{field.dimension}_{name}" if field.axis is Axis.FILTER else field.dimension
    free = ["rows"] + [own] * (field.axis is not Axis.REQUEST)
    return helper.make_tensor_value_info(name, _TYPES[field.dtype], [*free, *field.value_shape])
