"""Saves an export's signatures as a SavedModel."""

from collections.abc import Mapping
from pathlib import Path

import keras
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from keras_interest.schema.inputs import Axis
from keras_interest.serving.fields import SCORE
from keras_interest.serving.graph.encoding import StringEncoder
from keras_interest.serving.graph.endpoints import Endpoints
from keras_interest.serving.graph.renewing import naming_the_disk, renew
from keras_interest.serving.graph.towers import Towers
from keras_interest.serving.graph.tracing import specs_of, traced_once
from keras_interest.serving.signature import Signature
from keras_interest.serving.spec import ExportSpec
from keras_interest.serving.versions import SAVED_MODEL


def write_saved_model(spec: ExportSpec, folder: Path) -> bool:
    """Write a SavedModel of plain ops. Return whether it took the graph of the `template`."""
    if spec.tower:
        towers = Towers.of(spec.model, spec.signatures[SCORE].inputs, spec.quantize)
        encoders, variables = [towers.encode], []
        endpoints = {SCORE: getattr(towers, spec.tower)}
    else:
        graph = Endpoints(spec)
        encoders = [*dict.fromkeys(part.encode for part in (graph, graph.retriever) if part)]
        endpoints, variables = graph.by_name, graph.variables
    lookups = [each for each in encoders if isinstance(each, StringEncoder)]
    variables = [*(keys for each in lookups for keys in each.keys), *variables]
    if spec.template and renew(Path(spec.template), variables, folder):
        return True
    # `tf.saved_model.save` would write variables that the server's loader can't find. The model
    # isn't tracked, so that only the variables which a signature reads are saved.
    archive = keras.export.ExportArchive()
    archive.variables.extend(variables)  # `renew` finds them by their places in this list.
    for table in (table for each in lookups for table in each.tables.values()):
        archive.track(table)
    for name, (inputs, _) in spec.signatures.items():
        archive.add_endpoint(
            name, traced_once(endpoints[name], inputs), input_signature=[specs_of(inputs)]
        )
    with naming_the_disk(folder):
        archive.write_out(str(folder), verbose=False)
    _name_axes(folder / SAVED_MODEL, spec.signatures)
    return False


def _name_axes(file: Path, signatures: Mapping[str, Signature]) -> None:
    """Name each list's axis in the signatures, so that a client can tell events from candidates."""
    saved = SavedModel.FromString(file.read_bytes())
    for name, (inputs, _) in signatures.items():
        for key, info in saved.meta_graphs[0].signature_def[name].inputs.items():
            if inputs[key].axis is not Axis.REQUEST:
                info.tensor_shape.dim[1].name = inputs[key].dimension
    file.write_bytes(saved.SerializeToString(deterministic=True))
