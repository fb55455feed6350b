import errno
import itertools
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.protobuf import text_format
from ruamel.yaml import YAML
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import keras_interest as ki
from keras_interest.serving import repository
from keras_interest.serving.versions import version_folder
from tests.helpers import ROOT

pytestmark = pytest.mark.once

TEMPLATES = ROOT / "keras_interest" / "serving" / "templates"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "saved_models"


@pytest.fixture
def publish(tmp_path_factory):
    scratch, numbers = tmp_path_factory.mktemp("scratch"), itertools.count()

    def publish(folder):
        (version := scratch / str(next(numbers))).mkdir()
        (version / "saved_model.pb").write_text(version.name)
        return repository.publish(version, folder, repository.is_repository(folder))

    return publish


def listed(root):
    config = text_format.Parse((root / "models.config").read_text("utf-8"), ModelServerConfig())
    return {entry.name: entry for entry in config.model_config_list.config}


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


def test_versions_count_up_and_models_are_listed_once(root, publish):
    odd = 'it\'s "新" {品}#\\'
    assert publish(root / "movies") == root / "movies" / "1"
    (root / "movies" / "009").mkdir()
    assert publish(root / "movies") == root / "movies" / "10"
    publish(root / odd)
    assert version_folder(root / "movies") == root / "movies" / "10"
    assert version_folder(root / "movies", 9) == root / "movies" / "009"
    assert {name: entry.base_path for name, entry in listed(root).items()} == {
        "movies": "/models/movies",
        odd: f"/models/{odd}",
    }
    assert (root / "models.config").read_text("utf-8").count('name: "movies"') == 1


def test_racing_exports_all_arrive(root, publish):
    with ThreadPoolExecutor(8) as pool:
        versions = list(pool.map(publish, [root / name for name in "abcd" * 6]))
    assert set(versions) == {root / name / str(n) for name in "abcd" for n in range(1, 7)}
    assert len({(version / "saved_model.pb").read_text() for version in versions}) == 24
    assert sorted(listed(root)) == list("abcd")


def test_the_users_edits_stay(root, publish):
    root.mkdir()
    policy = "model_version_policy { specific { versions: 1 } }"
    text = (
        f"# model_config_list {{ is below\nmodel_config_list: {{ config {{ name: 'a' {policy} }}}}"
    )
    (root / "models.config").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    (root / "compose.yaml").write_text("mine")
    publish(root / "b")
    publish(root / "a")
    assert listed(root)["a"].model_version_policy.specific.versions == [1]
    assert sorted(listed(root)) == ["a", "b"]
    assert "is below" in (root / "models.config").read_text()
    assert (root / "compose.yaml").read_text() == "mine"


def test_the_users_files_keep_their_content_mode_and_links(root, publish, tmp_path):
    publish(root / "a")
    config = (root / "models.config").rename(tmp_path / "elsewhere.config")
    (root / "models.config").symlink_to(config)
    config.chmod(0o640)
    (root / "compose.yaml").write_text(f"volumes:\n- {config}:{config}:ro\n")
    theirs = [root / ".lock", root / ".staging-mine" / "log.csv", root / "b" / ".staging-x" / "a"]
    for file in theirs:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("mine")
    publish(root / "b")
    assert sorted(listed(root)) == ["a", "b"]
    assert (root / "models.config").is_symlink()
    assert config.stat().st_mode & 0o777 == 0o640
    assert [file.read_text() for file in theirs] == ["mine"] * 3


def test_a_projects_root_gets_no_server_files(tmp_path, publish):
    (tmp_path / "docker-compose.yml").touch()
    publish(tmp_path / "movies")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["docker-compose.yml", "movies"]


@pytest.mark.parametrize("step", ["write_text", "rename", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failure_at_any_step_changes_nothing(root, publish, monkeypatch, step, error):
    publish(root / "a")
    before, real = contents(root), getattr(Path, step)

    def fail(path, *arguments, **options):
        if root in path.parents:
            raise error
        return real(path, *arguments, **options)

    monkeypatch.setattr(Path, step, fail)
    with pytest.raises(type(error)):
        publish(root / "b")
    assert contents(root) == before


def test_wrong_destinations(root, publish):
    version = publish(root / "a")
    for folder in root, version, version / "saved_model.pb", root / "a" / "2", root / "b" / "1":
        with pytest.raises(ki.InputError, match="one model's numbered versions"):
            repository.check_destination(folder)
    (root / "models.config").write_text("model_config_list { confg {} }")
    with pytest.raises(ki.InputError, match=r"models\.config: The server couldn't read"):
        repository.check_destination(root / "a")


@pytest.mark.parametrize("gone", ["b", "b/1"])
def test_a_listed_model_without_a_version_stops_an_export_until_it_is_retired(root, publish, gone):
    odd = 'c "}" # config {'
    for name in ("a", "b", odd):
        publish(root / name)
    config = root / "models.config"
    config.write_text(f"{config.read_text()}# Mine.\n")
    shutil.rmtree(root / gone)
    with pytest.raises(ki.InputError, match=f"keras-interest retire {root / 'b'}"):
        repository.check_destination(root / "a")
    repository.check_destination(root / "b")
    for retired, left in (("b", ["a", odd]), (odd, ["a"]), ("a", [])):
        ki.serving.retire(root / retired)
        assert sorted(listed(root)) == left
    assert config.read_text() == (TEMPLATES / "models.config").read_text() + "# Mine.\n"
    assert publish(root / "a").name == "2"
    with pytest.raises(ki.InputError, match=r"doesn't list b\. It lists: a"):
        ki.serving.retire(root / "b")


def test_a_link_to_another_disk_gets_a_volume(root, publish, tmp_path):
    root.mkdir()
    for name in "ab":
        (tmp_path / "disk" / name).mkdir(parents=True)
    (root / "a").symlink_to(tmp_path / "disk" / "a")
    publish(root / "a")
    volumes = YAML(typ="safe").load(root / "compose.yaml")["services"]["gpu"]["volumes"]
    assert volumes == [".:/models:ro", f"{tmp_path}/disk/a:{tmp_path}/disk/a:ro"]
    (root / "b").symlink_to("../disk/b")
    with pytest.raises(ki.InputError, match=f'- "{tmp_path}/disk/b:/disk/b:ro"'):
        repository.check_destination(root / "b")
    (root / "c").symlink_to("a")
    assert publish(root / "c").name == "2"


def test_the_compose_file():
    path = TEMPLATES / "compose.yaml"
    check = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    result = subprocess.run([*check, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout

    services = YAML(typ="safe").load(path)["services"]
    assert sorted(services) == ["cpu", "cpu-batching", "gpu", "gpu-batching"]
    for name, service in services.items():
        assert service["ports"] == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
        assert service["image"].endswith("-gpu}") == ("deploy" in service) == ("gpu" in name)
        assert service["environment"]["TF_CPU_ALLOCATOR_USE_BFC"] == "true"
        flags = dict(flag.split("=") for flag in service["command"])
        # The server refuses to start with the parameters alone.
        assert ("--enable_batching" in flags) == ("--batching_parameters_file" in flags)
        assert ("--enable_batching" in flags) == ("batching" in name)
        assert ("--enable_per_model_batching_parameters" in flags) == ("batching" in name)
        assert int(flags["--rest_api_timeout_in_ms"]) > 30_000
        files = [value for flag, value in flags.items() if flag.endswith("_file")]
        assert all((TEMPLATES / file.removeprefix("/models/")).is_file() for file in files)


@pytest.mark.parametrize("name", ["compose.yaml", "batching.config"])
def test_the_tracked_repository_has_the_same_files(name):
    assert (ROOT / "saved_models" / name).read_text() == (TEMPLATES / name).read_text()
