"""Converts a TensorFlow function to ONNX with tf2onnx, and works around that tool's faults."""

from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx, utils
from tf2onnx.onnx_opset.controlflow import Select

from keras_interest.errors import ExportError
from keras_interest.serving.graph.target import MARK

_OPSET = 18  # The highest that tf2onnx supports.
# Other optimisers of tf2onnx merge reshapes wrongly, and a runtime does their work on loading.
_OPTIMIZERS = {
    "constants": optimizer.ConstFoldOptimizer,
    "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
    "identities": optimizer.IdentityOptimizer,
}


def to_onnx(function: Any) -> onnx.ModelProto:
    """Convert a concrete function with named outputs to ONNX, with its variables as constants."""
    inputs = {x.name: x.op.name for x in function.inputs if x.dtype != tf.resource}
    outputs = {x.name: name for name, x in function.structured_outputs.items()}
    frozen = tf_loader.from_function(function, [*inputs], [*outputs])
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
        converted = tfonnx.process_tf_graph(
            graph,
            opset=_OPSET,
            custom_op_handlers={op: (convert, []) for op, convert in _HANDLERS.items()},
            input_names=[*inputs],
            output_names=[*outputs],
            tensors_to_rename=inputs | outputs,
        )
    model = optimizer.optimize_graph(converted, False, _OPTIMIZERS).make_model("")
    kinds = {node.op_type for node in model.graph.node} - {MARK}
    if lacking := sorted(kind for kind in kinds if not onnx.defs.has(kind)):
        raise ExportError(f"ONNX lacks these ops of the model: {', '.join(lacking)}.")
    return model


def _select(graph: Any, node: Any, *_: Any) -> None:
    """Convert `tf.where` to `Where`. tf2onnx would multiply instead, which lets NaN through."""
    if graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
        node.type = "Where"
    else:
        Select.version_9(graph, node)


def _log1p(graph: Any, node: Any, *_: Any) -> None:
    one = graph.make_const(f"{node.name}/one", np.ones((), np.float32))
    total = graph.make_node("Add", [node.input[0], one.output[0]])
    node.type = "Log"
    graph.replace_inputs(node, total.output)


def _segments(graph: Any, node: Any, *_: Any) -> None:
    """Convert a sum or a maximum by segment to one scatter. tf2onnx would sort, and loop."""
    values, ids, count = node.input
    is_sum = node.type == "UnsortedSegmentSum"

    def add(op: str, *inputs: Any, **attributes: Any) -> str:
        names = [
            x
            if isinstance(x, str)
            else graph.make_const(utils.make_name("c"), np.array(x)).output[0]
            for x in inputs
        ]
        return graph.make_node(op, names, attributes).output[0]

    ids, count = (add("Cast", x, to=onnx.TensorProto.INT64) for x in (ids, count))
    shape = add("Concat", add("Unsqueeze", count, [0]), add("Shape", values, start=1), axis=0)
    kind = utils.map_onnx_to_numpy_type(graph.get_dtype(values))
    start = add("Expand", kind(0 if is_sum else np.finfo(np.float32).min), shape)
    node.type = "ScatterND"
    node.set_attr("reduction", "add" if is_sum else "max")
    graph.replace_inputs(node, [start, add("Unsqueeze", ids, [1]), values])


_HANDLERS = {"SelectV2": _select, "Log1p": _log1p, MARK: lambda *_: None}
_HANDLERS |= dict.fromkeys(["UnsortedSegmentSum", "UnsortedSegmentMax"], _segments)
