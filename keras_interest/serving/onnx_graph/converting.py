"""Converts a TensorFlow function to ONNX with tf2onnx, and works around that tool's faults."""

from typing import Any

import numpy as np
import onnx
import tensorflow as tf
from tf2onnx import optimizer, tf_loader, tfonnx
from tf2onnx.onnx_opset.controlflow import Select

from keras_interest.errors import ExportError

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
            custom_op_handlers={"SelectV2": (_select, []), "Log1p": (_log1p, [])},
            input_names=[*inputs],
            output_names=[*outputs],
            tensors_to_rename=inputs | outputs,
        )
    model = optimizer.optimize_graph(converted, False, _OPTIMIZERS).make_model("")
    if lacking := sorted({n.op_type for n in model.graph.node if not onnx.defs.has(n.op_type)}):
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
