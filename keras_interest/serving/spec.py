"""What an export is to hold."""

import dataclasses
import functools
from typing import Literal, get_args

import keras
import numpy as np

from keras_interest.errors import InputError
from keras_interest.layers import AUGRU
from keras_interest.models import item_tower, schema_of, user_tower
from keras_interest.models.composed.ensemble import retriever_of, shortlist_of
from keras_interest.models.composed.mixing import mixing_of
from keras_interest.models.parts.inspecting import dot_head_of, layers_of
from keras_interest.models.transforms.freezing import Quantize, frozen
from keras_interest.models.transforms.scores import Blend
from keras_interest.models.transforms.towers import Tower, require_towers
from keras_interest.recommending.scoring import served_outputs
from keras_interest.recommending.two_stage import RETRIEVED, check_shortlist
from keras_interest.serving.probe import encoded, keras_logits, probe_request
from keras_interest.serving.signature import (
    Signature,
    depends_on_the_slate,
    signatures_of,
    tower_signature,
    with_filters,
    with_retriever,
)
from keras_interest.serving.versions import ONNX_FILES

Format = Literal["saved_model", "onnx"]


@dataclasses.dataclass(frozen=True)
class ExportSpec:
    """The models and the options, which `export` explains.

    Attributes:
        spare: How many more items the graph has room for.
        template: An earlier version, whose graph may serve this one too.
        index: The file of an `ItemIndex` for the first stage, which is otherwise exact.
    """

    model: keras.Model
    retriever: keras.Model | None = None
    quantize: Quantize | None = None
    batching: bool = False
    shortlist: int | None = None
    tower: Tower | None = None
    blend: Blend | None = None
    format: Format = "saved_model"
    xla: bool = False
    spare: int = 0
    template: str | None = None
    index: str | None = None

    def __post_init__(self) -> None:
        if self.format not in get_args(Format):
            raise InputError(f"format must be saved_model or onnx, not {self.format!r}.")
        for name in ("retriever", "tower", "batching", "xla"):
            if self.format == "onnx" and getattr(self, name):
                raise InputError(
                    f"An ONNX export takes no {name}, which is for a SavedModel. Leave it out."
                )
        if self.format == "onnx" and "bfloat16" in self._dtypes:
            raise InputError(
                "ONNX Runtime can't run a model in bfloat16. Export its run, which is saved in "
                "float32, or build it in float32 and give it these weights."
            )
        if self.xla and (self.tower or depends_on_the_slate(self.model)):
            raise InputError(
                "XLA compiles the scoring of candidates, which it pads. Leave it out for a tower, "
                "and with cross_partners=candidates."
            )
        if self.batching and depends_on_the_slate(self.model):
            raise InputError(
                "With cross_partners=candidates a score depends on the other candidates, and a "
                "server that batches adds some as padding. Export without batching."
            )
        if self.tower and self.retriever:
            raise InputError("Export either one tower, or a ranker with a retriever.")
        check_shortlist(self.shortlist)
        if self.tower or self.retriever:
            require_towers(self.retriever or self.model)

    @property
    def models(self) -> list[keras.Model]:
        """The model, and any retriever."""
        return [self.model, self.retriever] if self.retriever else [self.model]

    @property
    def shortlisted(self) -> int | None:
        """How many items a first stage picks for `recommend`; None where all are ranked."""
        if self.retriever:
            return self.shortlist or RETRIEVED
        whole = self.tower or (self.blend and not mixing_of(self.model))
        if whole or not shortlist_of(self.model):
            return None
        return self.shortlist or shortlist_of(self.model)

    @property
    def first_stage(self) -> keras.Model | None:
        """The model whose towers search the catalogue for `recommend`, if any do."""
        if self.retriever or self.tower or self.blend:
            return self.retriever
        return retriever_of(self.model) or (self.model if dot_head_of(self.model) else None)

    @property
    def options(self) -> dict[str, object]:
        """The other fields, as plain values."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[2:]}

    @property
    def compiled(self) -> bool:
        """Whether XLA was asked for, and makes such a model faster."""
        return self.xla and not any(layers_of(self.model, AUGRU))

    @property
    def half_precision(self) -> bool:
        """Whether any layer computes in 16 bits."""
        return any("16" in dtype for dtype in self._dtypes)

    @property
    def _dtypes(self) -> set[str]:
        return {layer.compute_dtype for layer in layers_of(self.model)}

    @functools.cached_property
    def signatures(self) -> dict[str, Signature]:
        """The export's signatures, by name."""
        if self.tower:
            return tower_signature(self.model, self.tower, self.batching)
        signatures = signatures_of(self.model, self.batching, bool(self.blend))
        if is_onnx := self.format == "onnx":  # Each is a file of its own, with the weights.
            signatures = {name: signatures[name] for name in ONNX_FILES}
        if self.retriever:
            signatures = with_retriever(signatures, self.retriever)
        return with_filters(signatures, bool(schema_of(self.model).rule_columns), is_onnx)

    @functools.cached_property
    def served(self) -> keras.Model:
        """The model as the graph runs it."""
        return frozen(self.model, self.quantize, self.spare)

    @functools.cached_property
    def probe(self) -> dict[str, np.ndarray]:
        """A raw request that has the inputs of every signature. It holds real users' values."""
        probe = probe_request(self.model)
        if self.retriever:
            return probe_request(self.retriever, probe["history"].shape[1]) | probe
        return probe | {"items": probe["candidates"][0]} if self.tower == "item" else probe

    def expected(self, model: keras.Model, probe: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Compute what `serving_default` should return, with the model or with its served form."""
        schema = schema_of(self.model)
        if self.tower is None:
            return served_outputs(schema, keras_logits(model, schema, probe), self.blend)
        if self.tower == "item":
            vectors = item_tower(model)(schema.items.encode(probe["items"]))
        else:
            tower, inputs = user_tower(model), encoded(schema, probe)
            vectors = tower({name: inputs[name] for name in tower.input})
        return {"vectors": keras.ops.convert_to_numpy(vectors)}
