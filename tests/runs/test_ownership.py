"""A command replaces and deletes only what it wrote, and keeps users' data private."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import keras_interest as ki
from tests.helpers import COMMAND, run

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("in_process")]

QUICK = {"epochs": 1, "max_history": 4, "embedding_dim": 4, "head_units": "4"}
QUICK |= {"catch_up": False, "shortlist": 0, "signals": "none"}
READING = """
import sys, time
sys.argv[0] = "keras-interest"  # The command doesn't import Keras to read a log.
from keras_interest.data.reading import events as reading

reading.read_rows = lambda *_: print(flush=True) or time.sleep(600)
reading.read_events(sys.argv[1])
"""


def train(log, out, **options):
    return ki.training.train(log, "pooling", out, **{"settings": QUICK} | options)


def tune(log, out, **options):
    space = {"space": {"learning_rate": [0.002, 0.01]}, "default_space": False}
    return ki.tuning.tune(log, "pooling", out, trials=1, settings=QUICK, **space, **options)


def compare(log, out, **options):
    return ki.comparing.compare(log, ["pooling"], out, settings=QUICK, seeds=1, **options)


@pytest.fixture
def finished(shop, tmp_path, tmp_path_factory, done={}):  # noqa: B006 (each is made once)
    """Gives a copy of a folder that a command has written."""

    def copy(command):
        if command not in done:
            done[command] = command(shop[0], tmp_path_factory.mktemp("finished")).folder
        return shutil.copytree(done[command], tmp_path / command.__name__)

    return copy


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(source, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, file))


@pytest.mark.parametrize("is_input", [True, False])
@pytest.mark.parametrize(
    ("command", "overwrite", "name"),
    [
        (train, True, "data/log.csv"),
        (train, True, "data/extra/feature9.npy"),
        (train, True, ".unfinished/log.csv"),
        (train, True, ".incoming/log.csv"),
        (tune, False, "data/log.csv"),
        (tune, True, "search/log.csv"),
        (tune, True, "search/trial_7/result.json"),
        (tune, False, ".replacing/log.csv"),
        (compare, True, "runs/log.csv"),
        (compare, True, "runs/pooling/seed-0/notes.txt"),
        (compare, False, "runs/pooling/seed-0/data/log.csv"),
    ],
)
def test_anothers_file_stops_a_command_before_any_work(
    shop, finished, monkeypatch, command, overwrite, name, is_input
):
    out = finished(command)
    theirs, before = put(shop[0], out / name), contents(out)
    monkeypatch.setattr("keras_interest.data.reading.events.open_log", None)
    with pytest.raises(
        ki.InputError, match="This input lies" if is_input else "No record"
    ) as caught:
        command(theirs if is_input else shop[0], out, overwrite=overwrite)
    assert str(caught.value).startswith(str(theirs))
    assert contents(out) == before


@pytest.mark.parametrize("command", [train, tune, compare])
def test_files_that_arent_in_the_way_stay(shop, finished, command):
    out = finished(command)
    names = ["log.csv", "notes/a.txt", ".lock", ".staging-1/a", "deep/.staging-x/new/a"]
    theirs = [put(shop[0], out / name) for name in names]
    (out / "data").is_dir() and (out / "data" / ".DS_Store").touch()
    with pytest.raises(ki.InputError, match="no such file"):
        command(out / "absent.csv", out, overwrite=True)
    command(theirs[0], out, overwrite=True, items=shop[1])
    assert [file.read_bytes() for file in theirs] == [shop[0].read_bytes()] * len(names)


@pytest.mark.parametrize("command", [train, tune])
@pytest.mark.parametrize("record", ['{"format_version": 1, "sha256": {}}', "[]", "not JSON"])
def test_another_programs_run_json_isnt_ours(shop, tmp_path, command, record):
    (tmp_path / "run.json").write_text(record)
    with pytest.raises(ki.InputError, match="No record"):
        command(shop[0], tmp_path, overwrite=True)
    assert contents(tmp_path) == {tmp_path / "run.json": record.encode()}


def test_a_comparison_leaves_the_users_own_runs(shop, finished):
    out, own = finished(compare), finished(train)
    shutil.copytree(own, out / "runs" / "pooling" / "seed-1")
    before = contents(out)
    with pytest.raises(ki.InputError, match="No record"):
        compare(shop[0], out, overwrite=True)
    with pytest.raises(ki.InputError, match="No record"):
        ki.comparing.compare(shop[0], ["pooling"], out, settings=QUICK, seeds=2)
    assert contents(out) == before


def test_a_model_that_the_user_saved_over_ours_stays_but_a_damaged_one_goes(shop, finished):
    out = finished(train)
    ki.models.AFM(ki.training.Run(out).data.schema).save(out / "model.keras")
    with pytest.raises(ki.InputError, match="No record"):
        train(shop[0], out, overwrite=True)
    (out / "model.keras").write_bytes(b"PK")
    assert train(shop[0], out, overwrite=True).model.name == "pooling"


def test_a_teacher_isnt_replaced_by_its_student(shop, finished):
    out = finished(train)
    with pytest.raises(ki.InputError, match="This input lies"):
        train(shop[0], out, settings=QUICK | {"teacher": out}, overwrite=True)


def test_a_file_that_comes_during_training_stays(shop, finished, monkeypatch):
    out, evaluate = finished(train), ki.training.pipeline.evaluate

    def meanwhile(*arguments, **options):
        put(shop[0], out / "data" / "log.csv")
        return evaluate(*arguments, **options)

    monkeypatch.setattr(ki.training.pipeline, "evaluate", meanwhile)
    with pytest.raises(ki.InputError, match="No record"):
        train(shop[0], out, overwrite=True)
    assert (out / "data" / "log.csv").is_file()


def test_the_generated_shop_replaces_no_log(write):
    log = write("mine", "events.csv")
    with pytest.raises(ki.InputError, match="Another file"):
        ki.data.write_shop(log.parent, users=5, items=24)
    assert log.read_text() == "mine"


@pytest.mark.parametrize("command", [train, tune, compare])
def test_only_the_owner_can_read_a_users_id(shop, tmp_path, command):
    log = tmp_path / "log.csv"
    log.write_text(shop[0].read_text() + "u0007,,1767225600\n")
    out = command(log, tmp_path / "out").folder
    holding = [path for path, data in contents(out).items() if b"u0007" in data]
    assert {path.name for path in holding} >= {"run.json", "names.json"}
    holding += out.glob("**/model.keras")
    assert {path.stat().st_mode & 0o077 for path in (*holding, *out.glob("**/data/*"))} == {0}


def test_a_replaced_file_keeps_its_mode(shop, finished):
    out = finished(train)
    modes = {"metrics.json": 0o600, "model.keras": 0o640, "data": 0o750, "data/items.npy": 0o440}
    for name, mode in modes.items():
        (out / name).chmod(mode)
    train(shop[0], out, overwrite=True)
    assert {name: (out / name).stat().st_mode & 0o777 for name in modes} == modes


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_copy_of_the_log_outlasts_a_kill(shop, tmp_path, monkeypatch, ending):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    theirs = put(shop[0], tmp_path / "keras-interest-mine" / "table")
    arguments = [sys.executable, "-c", READING, os.fspath(shop[0])]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        (copy,) = tmp_path.glob("*/*/table")
        assert run(COMMAND, "--version").returncode == 0
        assert (copy.is_file(), copy.parents[1].stat().st_mode & 0o077) == (True, 0)
        process.send_signal(ending)
    if ending == signal.SIGKILL:
        run(COMMAND, "--version")
    assert list(contents(tmp_path)) == [theirs]
