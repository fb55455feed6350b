"""Writes what Triton needs beside an ONNX version: a model and a config for each signature."""

import json
import shutil
from pathlib import Path

from keras_interest._staging import staging_area, write_text
from keras_interest.serving import server_files
from keras_interest.serving.fields import SCORE, TRITON_AXES, TRITON_TYPES, onnx_output
from keras_interest.serving.signature import Signature
from keras_interest.serving.versions import ONNX, ONNX_FILES, triton_name

_CONFIG = "config.pbtxt"
_END = "# Export rewrites the lines above, and keeps any that you add below."


def write_configs(version: Path, signatures: dict[str, Signature]) -> None:
    """Store each signature's config in the version, from where `install` installs it.

    With all inputs and outputs listed, Triton completes nothing, and so doesn't turn batching on.
    """
    for name, (inputs, outputs) in signatures.items():
        lines = ['backend: "onnxruntime"', "max_batch_size: 0"]
        named = {onnx_output(key, inputs): field for key, field in outputs.items()}
        for side, fields in {"input": inputs, "output": named}.items():
            for key, field in fields.items():
                kind = TRITON_TYPES[field.dtype].replace("BYTES", "STRING")
                dimensions = [-1 if size is None else size for size in field.shape]
                lines += [f'{side} {{ name: "{key}" data_type: TYPE_{kind} dims: {dimensions} }}']
        axes = json.dumps(json.dumps({key: field.dimension for key, field in inputs.items()}))
        lines += [f'parameters {{ key: "{TRITON_AXES}" value {{ string_value: {axes} }} }}']
        _stored(version, name).write_text("\n".join(lines) + "\n", encoding="utf-8")


def install(version: Path, compose: bool) -> None:
    """Give each signature of a published version its model and its config, and Triton a service."""
    folder, root = version.parent, version.parent.parent
    for name, file in ONNX_FILES.items():
        if not _stored(version, name).is_file():
            continue
        model = root / triton_name(folder.name, name)
        with staging_area(folder) as staging:
            earlier = model / _CONFIG
            own = earlier.read_text("utf-8-sig") if earlier.exists() else _END + "\n"
            if _END in own:  # Otherwise the config is the user's own.
                text = _stored(version, name).read_text("utf-8") + own[own.index(_END) :]
                (staging / _CONFIG).write_text(text, encoding="utf-8")
            if name != SCORE:
                (staging / version.name).mkdir()
                shutil.copyfile(version / file, staging / version.name / ONNX)
            model.mkdir(exist_ok=True)
            for part in (staging / _CONFIG, staging / version.name):
                _move(part, model)
    if compose and not (root / server_files.COMPOSE).exists():
        write_text(root / server_files.COMPOSE, server_files.text_of(root, "triton.yaml"))


def _move(part: Path, model: Path) -> None:
    """Put a staged config or version in its place. An unchanged config stays as it is."""
    target = model / part.name
    if part.is_dir():
        shutil.rmtree(target, ignore_errors=True)  # A version of this number was deleted by hand.
        part.rename(target)
    elif part.is_file() and not (target.is_file() and target.read_bytes() == part.read_bytes()):
        part.replace(target)


def _stored(version: Path, signature: str) -> Path:
    return version / Path(ONNX_FILES[signature]).with_suffix(".pbtxt")
