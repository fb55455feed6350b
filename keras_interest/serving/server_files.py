"""Writes and edits the files in a repository that start TF Serving and list its models."""

import json
import posixpath
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelConfigList, ModelServerConfig

from keras_interest.errors import InputError
from keras_interest.runs.migrations.format_1_files import is_old_compose
from keras_interest.serving.versions import versions_in

MODELS, COMPOSE, BATCHING = "models.config", "compose.yaml", "batching.config"
PER_VERSION_FLAG = "--enable_per_model_batching_parameters"
XLA_FLAGS = ("--xla_cpu_compilation_enabled", "--xla_gpu_compilation_enabled")

_MOUNT = PurePosixPath("/models")
_VOLUME = f"    - .:{_MOUNT}:ro\n"
_TEMPLATES = files(__package__) / "templates"
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|\w+|[{}<>]""")


def text_of(root: Path, name: str) -> str:
    """Return the text of one of the server's files, or its template if it doesn't exist yet."""
    if not (root / name).exists():
        return (_TEMPLATES / name).read_text("utf-8")
    try:
        return (root / name).read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _unreadable(root / name, error) from error


def changes_for(folder: Path, xla: bool = False) -> dict[str, str]:
    """Return the new text of each file that must change to serve this model, in writing order.

    Raises:
        InputError: When the server would not find a model's files.
    """
    root = folder.parent
    texts = {n: text_of(root, n) for n in (COMPOSE, BATCHING, MODELS) if not (root / n).exists()}
    if is_old_compose(text_of(root, COMPOSE)):
        texts[COMPOSE] = (_TEMPLATES / COMPOSE).read_text("utf-8")
    listed = _listed(root, text_of(root, MODELS))
    others = [place for entry in listed if (place := _folder_of(root, entry)) and place != folder]
    for other in (other for other in others if not versions_in(other)):
        raise InputError(
            f"{root / MODELS} lists {other.name}, and {other} has no version. The server would "
            "then roll out no model, and not start again. Restore the folder, or take the model "
            f"off the list: keras-interest retire {other}"
        )
    for link, volume in _unmounted(root, [folder, *others]):
        if COMPOSE not in texts:
            raise InputError(
                f"{link} is a link to a place that the server's container doesn't have. Add this "
                f"line to the volumes in {root / COMPOSE}, and start the server again: - {volume}"
            )
        texts[COMPOSE] = texts[COMPOSE].replace(_VOLUME, f"{_VOLUME}    - {volume}\n")
    compose = texts.get(COMPOSE) or text_of(root, COMPOSE)
    if xla and not _enables_xla(compose):
        texts[COMPOSE] = _with_xla(compose, root / COMPOSE)
    if not any(_is_of(entry, folder) for entry in listed):
        texts[MODELS] = _with_entry(text_of(root, MODELS), folder.name)
    return dict(sorted(texts.items(), key=lambda pair: pair[0] == MODELS))


def runs_without_xla(root: Path) -> bool:
    """Return whether the repository has a Compose file that doesn't enable XLA."""
    return (root / COMPOSE).exists() and not _enables_xla(text_of(root, COMPOSE))


def _enables_xla(compose: str) -> bool:
    return bool(re.search(f"{XLA_FLAGS[0]}(?!=(?i:false|0))", _uncommented(compose)))


def _with_xla(compose: str, file: Path) -> str:
    flags = "".join(rf"\1{flag}=true\n" for flag in XLA_FLAGS)
    edited, count = re.subn(r"(?m)^( *- )--model_config_file=.*\n", rf"\g<0>{flags}", compose)
    if not count or any(flag in _uncommented(compose) for flag in XLA_FLAGS):
        raise InputError(f"{file}: Give the server's command {XLA_FLAGS[0]}=true, for XLA.")
    return edited


def batches_every_version(root: Path) -> bool:
    """Return whether the Compose file batches even versions exported without batching."""
    compose = _uncommented(text_of(root, COMPOSE))
    return "--enable_batching" in compose and PER_VERSION_FLAG not in compose


def _uncommented(compose: str) -> str:
    return re.sub("#.*", "", compose)


def without_model(folder: Path) -> str:
    """Return the text of `models.config` without the model's entry. The user's comments stay."""
    root = folder.parent
    text = text_of(root, MODELS)
    listed = _listed(root, text)
    kept = [entry for entry in listed if not _is_of(entry, folder)]
    if len(kept) == len(listed):
        names = ", ".join(entry.name for entry in listed) or "none"
        raise InputError(f"{root / MODELS} doesn't list {folder.name}. It lists: {names}.")
    for (start, end), entry in reversed(list(zip(_entry_spans(text), listed, strict=False))):
        if _is_of(entry, folder):
            text = text[:start].rstrip(" ") + text[end:].lstrip(" ,;").removeprefix("\n")
    if _listed(root, text) != kept:
        raise InputError(f"{root / MODELS}: Remove the entry of {folder.name} by hand.")
    return text


def _listed(root: Path, text: str) -> list[Any]:
    try:
        return list(text_format.Parse(text, ModelServerConfig()).model_config_list.config)
    except text_format.ParseError as error:
        raise _unreadable(root / MODELS, error) from error


def _unreadable(file: Path, error: Exception) -> InputError:
    return InputError(f"{file}: The server couldn't read this ({error}). Correct or delete it.")


def _is_of(entry: Any, folder: Path) -> bool:
    return folder.name in (entry.name, Path(entry.base_path).name)


def _folder_of(root: Path, entry: Any) -> Path | None:
    """Return a listed model's folder, or None if the server finds it outside the repository."""
    path = PurePosixPath(entry.base_path)
    if not path.is_relative_to(_MOUNT) or _is_mounted(root, path):
        return None
    return root / path.relative_to(_MOUNT)


def _is_mounted(root: Path, path: PurePosixPath) -> bool:
    """Return whether a volume other than the repository provides this path of the container."""
    compose = re.sub("(?m)^ *#.*", "", text_of(root, COMPOSE)).replace("$$", "$")
    places = (place for place in (path, *path.parents[:-1]) if place != _MOUNT)
    return any(re.search(rf":\s*{re.escape(str(place))}/?[:\"'\s]", compose) for place in places)


def _unmounted(root: Path, folders: list[Path]) -> Iterator[tuple[Path, str]]:
    """Yield each link that would be broken in the container, with the volume that mends it."""
    versions = [version for folder in folders for version in versions_in(folder).values()]
    for link in filter(Path.is_symlink, (root / MODELS, root / BATCHING, *folders, *versions)):
        own = _MOUNT / link.relative_to(root)
        target = PurePosixPath(posixpath.normpath(own.parent / link.readlink()))
        if not (
            target.is_relative_to(_MOUNT) or _is_mounted(root, target) or _is_mounted(root, own)
        ):
            volume = json.dumps(f"{link.resolve()}:{target}:ro", ensure_ascii=False)
            yield link, volume.replace("$", "$$")


def _with_entry(text: str, name: str) -> str:
    """Insert the model's entry into the text of `models.config`, keeping the user's comments."""
    entry = {"name": name, "base_path": f"{_MOUNT}/{name}", "model_platform": "tensorflow"}
    lines = text_format.MessageToString(ModelConfigList(config=[entry]), indent=2).rstrip()
    if opening := re.search(r"^[^#\n]*?model_config_list\s*:?\s*[{<]", text, re.MULTILINE):
        return f"{text[: opening.end()]}\n{lines}{text[opening.end() :]}"
    return f"{text}\nmodel_config_list {{\n{lines}\n}}\n"


def _entry_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each `config { ... }` in the text."""
    depth = start = 0
    for token in _TOKEN.finditer(text):
        if depth == 1 and token[0] == "config":
            start = token.start()
        depth += (token[0] in "{<") - (token[0] in "}>")
        if depth == 1 and token[0] in "}>":
            yield start, token.end()
