"""Checks, without a GPU, that an export's graph suits a stock TF Serving on one.

Usage: python tools/check_gpu_fitness.py VERSION_DIR...

It needs only TensorFlow's Linux wheel, whose list of kernels it reads. Run it under the server's
version of TensorFlow, to judge by that version's ops and kernels.
"""

import functools
import json
import os
import sys
from graphlib import TopologicalSorter
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import kernels, op_def_registry

# These need Python, a flag of the server, or a GPU even where there is none.
UNSERVABLE = ("PyFunc", "EagerPyFunc", "Xla", "CudnnRNN")
LOOKUP = "LookupTableFindV2"
STRING = tf.string.as_datatype_enum


class Graph:
    """Walks what the signatures run, and tracks what comes after the lookup of strings."""

    def __init__(self, folder: Path) -> None:
        self.meta = SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]
        self.functions = {f.signature.name: f for f in self.meta.graph_def.library.function}
        card = folder / "card.json"
        self._asked_for_xla = card.exists() and json.loads(card.read_bytes()).get("xla")
        self.faults: set[str] = set()
        self.checked = 0
        self._walked: dict[tuple[str, bool], bool] = {}

    def check(self) -> None:
        nodes = {node.name: node for node in self.meta.graph_def.node}
        for signature in self.meta.signature_def.values():
            for output in signature.outputs.values() if signature.inputs else ():
                call = nodes[output.name.partition(":")[0]]
                for name in (*call.input, call.name):  # Its inputs are variables and tables.
                    self._visit(nodes[name.lstrip("^").partition(":")[0]], False)

    def _walk(self, name: str, after: bool) -> bool:
        """Whether the function's results come after a lookup, given whether its arguments do."""
        if (name, after) not in self._walked:
            function = self.functions[name]
            if "_XlaMustCompile" in function.attr and function.attr["_XlaMustCompile"].b:
                if not self._asked_for_xla:
                    self.faults.add("a function must be compiled by XLA")
                return after  # XLA has kernels of its own.
            nodes = {node.name: node for node in function.node_def}
            sources = {
                name: {i.partition(":")[0] for i in node.input} & nodes.keys()
                for name, node in nodes.items()
            }
            late: dict[str, bool] = {}
            for key in TopologicalSorter(sources).static_order():
                late[key] = self._visit(nodes[key], after or any(late[s] for s in sources[key]))
            self._walked[name, after] = any(late.values())
        return self._walked[name, after]

    def _visit(self, node, after: bool) -> bool:
        definition = op_def_registry.get(node.op)
        if definition is None or node.op.startswith(UNSERVABLE):
            self.faults.add(f"a stock server lacks {node.op}")
            return after
        if node.device:
            self.faults.add(f"{node.op} is pinned to {node.device}")
        known = {attribute.name: attribute.default_value for attribute in definition.attr}
        for name in (name for name in node.attr if name not in known and name[0] != "_"):
            self.faults.add(f"{node.op} has no attribute {name} in TensorFlow {tf.__version__}")
        attributes = known | dict(node.attr)

        if called := [a.func.name for a in attributes.values() if a.HasField("func")]:
            results = [self._walk(name, after) for name in called]
            return after or any(results)
        if after and not _returns_ids(node, attributes):
            self.checked += 1
            if not any(_fits(kernel, attributes) for kernel in _gpu_kernels(node.op)):
                types = sorted({tf.as_dtype(a.type).name for a in attributes.values() if a.type})
                self.faults.add(f"{node.op} on {types} follows the lookup, and has no GPU kernel")
        return after or node.op == LOOKUP


def _returns_ids(node, attributes: dict) -> bool:
    """A recommendation ends as strings. Any op that reads them again would be reported."""
    kind = {"GatherV2": "Tparams", "Identity": "T"}.get(node.op)
    return kind is not None and attributes[kind].type == STRING


@functools.cache
def _gpu_kernels(op: str) -> list:
    found = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in found if kernel.device_type in ("GPU", "DEFAULT")]


def _fits(kernel, attributes: dict) -> bool:
    def allows(constraint) -> bool:
        value = attributes[constraint.name]
        types = value.list.type if value.HasField("list") else [value.type]
        return set(types) <= set(constraint.allowed_values.list.type)

    return not kernel.label and all(map(allows, kernel.constraint))


def main(folders: list[str]) -> int:
    if not tf.test.is_built_with_cuda():
        sys.exit("This build of TensorFlow has no GPU kernels. Use its wheel for x86-64 Linux.")
    status = 0
    for folder in map(Path, folders):
        if not (folder / "saved_model.pb").is_file():
            sys.exit(f"{folder}: There is no SavedModel here. Give a version's folder.")
        graph = Graph(folder)
        graph.check()
        fit = f"fit; {graph.checked:,} ops after the lookup have GPU kernels in {tf.__version__}"
        print(f"{folder}: {'; '.join(sorted(graph.faults)) or fit}")
        status |= bool(graph.faults)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
