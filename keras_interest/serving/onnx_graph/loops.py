"""Turns a step that `OnnxTrace.loop` has marked into an ONNX loop."""

from collections.abc import Iterator, Sequence

import onnx
from onnx import TensorProto, helper


def make_loop(
    graph: onnx.GraphProto, before: Sequence[str], after: Sequence[str], types: Sequence[int]
) -> None:
    """Move the nodes that lead from the marks `before` a step to those `after` it into a loop.

    All else that the step reads stays outside, and so is computed once.

    Args:
        graph: Its nodes are in topological order.
        before: The names of the nodes that mark the state.
        after: Those that mark the next state, and then whether to go on.
        types: The state's types.
    """
    marks, nodes = {node.name: node for node in graph.node}, list(graph.node)
    starts, ends = [marks[name] for name in before], [marks[name] for name in after]
    changing, inside, first, last = {node.output[0] for node in starts}, [], [], []
    results = {node.output[0] for node in ends}
    for node in (node for node in nodes if node.name not in (*before, *after)):
        read = set(inputs_of(node))
        if read & results:
            last.append(node)
            results.update(node.output)
        elif read & changing:
            inside.append(node)
            changing.update(node.output)
        else:
            first.append(node)

    def declared(names: Sequence[str], kinds: Sequence[int], shape: object = None) -> list:
        pairs = zip(names, kinds, strict=True)
        return [helper.make_tensor_value_info(name, kind, shape) for name, kind in pairs]

    name, following = before[0], [f"{node.name}/next" for node in ends]
    pairs = zip(ends, following, strict=True)
    inside += [helper.make_node("Identity", node.input, [own]) for node, own in pairs]
    counters = declared(
        [f"{name}/step", f"{name}/going"], [TensorProto.INT64, TensorProto.BOOL], []
    )
    body = helper.make_graph(
        inside,
        name,
        counters + declared([node.output[0] for node in starts], types),
        declared([following[-1], *following[:-1]], [TensorProto.BOOL, *types]),
    )
    true = helper.make_tensor("", TensorProto.BOOL, [], [True])
    first.append(helper.make_node("Constant", [], [f"{name}/true"], value=true))
    inputs = ["", f"{name}/true", *(node.input[0] for node in starts)]
    loop = helper.make_node("Loop", inputs, [node.output[0] for node in ends[:-1]], body=body)
    whole = helper.make_graph([*first, loop, *last], "", [], [])
    graph.ClearField("node")
    graph.node.extend(whole.node)


def inputs_of(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the names of all that a node reads, within its branches and its body too."""
    yield from filter(None, node.input)
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        for inner in body.node:
            yield from inputs_of(inner)
