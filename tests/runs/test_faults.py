"""Commands are killed, interrupted and denied the disk. Earlier results stay, and reruns resume."""

import functools
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import keras_interest as ki
from keras_interest._isolation import Failed
from keras_interest._staging import replace_entries
from keras_interest.data.reading.files.database import connect
from keras_interest.runs.lock import holding
from keras_interest.training.callbacks.epochs import EpochLog
from tests.forking import Forked
from tests.helpers import COMMAND

resource = pytest.importorskip("resource")

QUICK = {"epochs": 1, "max_history": 4, "embedding_dim": 8, "head_units": "4", "patience": 99}
QUICK |= {"catch_up": False, "shortlist": 0, "signals": "none"}
# Three steps an epoch, so that Ctrl-C can come in the middle of one.
QUICK["batch_size"] = 96
FLAGS = [f"--set={name}={value}" for name, value in QUICK.items()]


def train(shop, out, overwrite=False, **settings):
    options = {"settings": QUICK | settings, "overwrite": overwrite, "verbose": True}
    return ki.training.train(shop[0], "pooling", out, **options)


def tune(shop, out, overwrite=False, trials=1, **settings):
    options = {"space": {"learning_rate": [0.002, 0.01, 0.02]}, "default_space": False}
    options |= {"trials": trials, "settings": QUICK | settings, "overwrite": overwrite}
    return ki.tuning.tune(shop[0], "pooling", out, **options)


def compare(shop, out, overwrite=False, **settings):
    options = {"settings": QUICK | settings, "seeds": 1, "overwrite": overwrite, "verbose": True}
    return ki.comparing.compare(shop[0], ["pooling"], out, **options)


def contents(folder):
    """Every file that isn't hidden."""
    files = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {f: (folder / f).read_bytes() for f in files if not any(p[0] == "." for p in f.parts)}


def losses(run):
    return [epoch["loss"] for epoch in run.metrics["history"]["epochs"]]


def script(*arguments):
    """The installed command, with nothing left out."""
    command = list(map(str, [COMMAND, *arguments]))
    # A shell that runs the tests in the background has them ignore Ctrl-C.
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed)


@contextmanager
def started(process, until):
    """The process, once a file matches the pattern `until`, a folder and a glob."""
    with process:
        try:
            while not any(until[0].glob(until[1])):
                assert process.poll() is None, process.communicate()
                time.sleep(0.02)
            yield process
        finally:
            process.kill()
            process.communicate(timeout=120)  # This ends when its children have gone too.


@pytest.fixture
def ctrl_c_in(monkeypatch):
    """Arranges a real signal in the middle of the n-th epoch from now."""

    def arrange(nth):
        count, step = itertools.count(1), EpochLog.on_train_batch_end

        def pressed(self, batch, logs=None):
            step(self, batch, logs)
            if batch == 1 and next(count) == nth:
                signal.raise_signal(signal.SIGINT)

        monkeypatch.setattr(EpochLog, "on_train_batch_end", pressed)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield arrange
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture(scope="module")
def earlier(shop, tmp_path_factory):
    return train(shop, tmp_path_factory.mktemp("earlier") / "run", seed=7).folder


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"shortlist": 50}, marks=pytest.mark.every_case("jax")),
        {"sparse_rows": 10, "refit": True},
        pytest.param(
            {"sparse_rows": 10, "refit": True, "shortlist": 50}, marks=pytest.mark.every_case
        ),
    ],
    ids=str,
)
def test_ctrl_c_keeps_the_best_model_and_a_rerun_ends_as_an_unbroken_one(
    shop, tmp_path, ctrl_c_in, settings, capsys
):
    settings = settings | {"epochs": 3, "learning_rate": 0.02}
    unbroken = train(shop, tmp_path / "unbroken", **settings)
    ctrl_c_in(3)
    with pytest.raises(KeyboardInterrupt):
        train(shop, tmp_path / "run", **settings)
    kept = ki.training.Run(tmp_path / "run")
    best = max(epoch["val_all_items_ndcg@10"] for epoch in kept.metrics["history"]["epochs"])
    found = ki.training.evaluate(kept.model, kept.data, "validation")["all_items"]["ndcg@10"]
    assert (found, kept.info["interrupted"]) == (pytest.approx(best), True)

    capsys.readouterr()
    resumed = train(shop, tmp_path / "run", **settings)
    assert "Resuming after epoch 2.\nEpoch 3" in capsys.readouterr().err
    assert losses(resumed) == pytest.approx(losses(unbroken), 1e-5)
    for ours, theirs in zip(resumed.model.get_weights(), unbroken.model.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert not (tmp_path / "run" / ".unfinished").exists()


@pytest.mark.once
def test_ctrl_c_doesnt_replace_a_finished_run(shop, earlier, tmp_path, ctrl_c_in):
    out = shutil.copytree(earlier, tmp_path / "run")
    ctrl_c_in(2)
    with pytest.raises(KeyboardInterrupt):
        train(shop, out, overwrite=True, epochs=3)
    assert contents(out) == contents(earlier)
    assert len(losses(ki.training.Run(out / ".unfinished" / "best"))) == 2
    with pytest.raises(ki.InputError, match="overwrite=True"):
        train(shop, out, seed=1)
    assert train(shop, out, epochs=1).settings["seed"] == 0


@pytest.mark.once
@pytest.mark.usefixtures("in_process")
def test_ctrl_c_keeps_a_searchs_best_trial(shop, tmp_path, ctrl_c_in):
    ctrl_c_in(2)
    with pytest.raises(KeyboardInterrupt):
        tune(shop, tmp_path, trials=2)
    assert ki.training.Run(tmp_path).settings["learning_rate"] == 0.002
    finished = tune(shop, tmp_path, trials=2).info
    ctrl_c_in(1)
    with pytest.raises(KeyboardInterrupt):
        tune(shop, tmp_path, trials=3)
    assert ki.training.Run(tmp_path).info == finished
    assert "interrupted" not in finished
    assert len(json.loads((tmp_path / "search.json").read_text())["trials"]) == 2


@pytest.mark.once
def test_ctrl_c_while_catching_up_keeps_the_measured_model(shop, tmp_path, ctrl_c_in, capsys):
    settings = {"catch_up": True, "batch_size": 32, "shortlist": 50}
    ctrl_c_in(2)
    with pytest.raises(KeyboardInterrupt):
        train(shop, tmp_path, **settings)
    assert not ki.training.Run(tmp_path).caught_up
    assert train(shop, tmp_path, **settings).caught_up
    assert re.search(
        r"Resuming after epoch 1.\nValidation chose .*\nFinal fit", capsys.readouterr().err
    )


@pytest.mark.once
def test_a_rerun_after_ctrl_c_in_the_first_epoch(shop, tmp_path, ctrl_c_in):
    ctrl_c_in(1)
    with pytest.raises(KeyboardInterrupt):
        train(shop, tmp_path)
    assert "interrupted" not in train(shop, tmp_path).info


@pytest.mark.once
@pytest.mark.usefixtures("in_process")
def test_processes_that_die_cost_no_results_and_can_be_retried(shop, tmp_path, monkeypatch):
    compared, tuned = compare(shop, tmp_path / "compared").folder, tmp_path / "tuned"
    before, dead = contents(compared), mock.Mock(side_effect=Failed("Its process ended."))
    with pytest.raises(ki.InputError, match="earlier comparison stays"):
        ki.comparing.compare(
            shop[0], ["afm learning_rate=1e30"], compared, settings=QUICK, seeds=1, overwrite=True
        )
    assert contents(compared) == before
    with monkeypatch.context() as patch:
        patch.setattr("keras_interest.tuning.trials.isolated", dead)
        with pytest.raises(ki.InputError, match="Every trial failed"):
            tune(shop, tuned)
    assert tune(shop, tuned).info["model"] == "pooling"


@pytest.mark.once
@pytest.mark.usefixtures("ctrl_c_in")
def test_ctrl_c_while_reading_is_no_error():
    def read_for_ever():
        with connect() as database:
            threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
            database.execute("SELECT sum(hash(range)) FROM range(100_000_000_000)").fetchall()

    with pytest.raises(KeyboardInterrupt):
        read_for_ever()


@pytest.mark.once
def test_the_command_ends_quietly_on_ctrl_c(shop, tmp_path):
    command = "train", shop[0], "--model=pooling", f"--out={tmp_path}", *FLAGS, "--epochs=99"
    with started(script(*command), until=(tmp_path, ".unfinished/*.npz")) as process:
        process.send_signal(signal.SIGINT)
        progress = process.communicate(timeout=300)[1]
    assert (process.returncode, "Traceback" in progress) == (130, False)
    assert ki.training.Run(tmp_path).model.name == "pooling"


@pytest.mark.once
def test_train_is_killed(shop, earlier, tmp_path, capsys):
    out = shutil.copytree(earlier, tmp_path / "run")
    command = "train", shop[0], "--model=pooling", f"--out={out}", *FLAGS, "--epochs=99"
    with started(Forked(*command, "--overwrite"), until=(out, ".unfinished/*.npz")):
        for second in (train, tune):
            with pytest.raises(ki.InputError, match="Another command is at work"):
                second(shop, out, overwrite=True)
    assert contents(out) == contents(earlier)
    assert train(shop, out, overwrite=True, epochs=2).settings["seed"] == 0
    assert "Resuming after epoch" in capsys.readouterr().err


@pytest.mark.once
@pytest.mark.usefixtures("in_process")
def test_compare_is_killed(shop, tmp_path, capsys):
    compare(shop, tmp_path)
    before = contents(tmp_path)
    command = "compare", shop[0], "--models=pooling", "--seeds=1", f"--out={tmp_path}", *FLAGS
    process = script(*command, "--epochs=8", "--overwrite")
    with started(process, until=(tmp_path, "**/.unfinished/epochs.npz")):
        pass
    assert contents(tmp_path) == before
    assert compare(shop, tmp_path, epochs=8).report["settings"]["epochs"] == 8
    assert "Resuming after epoch" in capsys.readouterr().err


@pytest.mark.once
def test_export_is_killed(earlier, tmp_path):
    run, folder = ki.training.Run(earlier), tmp_path / "saved_models" / "shop"
    ki.serving.export(run, folder)
    before = contents(folder.parent)
    process = Forked("export", earlier, folder, TMPDIR=str(tmp_path))
    with started(process, until=(tmp_path, "keras-interest-*/version/variables")):
        pass
    assert contents(folder.parent) == before
    assert ki.serving.export(run, folder).name == "2"


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_kill_at_any_step_of_replacing_a_run_leaves_one_of_the_two(shop, earlier, tmp_path):
    later, seeds = train(shop, tmp_path / "later", min_item_events=3).folder, []
    timelines = {folder: ki.training.Run(folder).data.timeline for folder in (earlier, later)}
    for step in itertools.count():
        out = shutil.copytree(earlier, tmp_path / str(step))
        new = shutil.copytree(later, tmp_path / f"new{step}")
        if not (child := os.fork()):
            steps = itertools.count()

            def kill(event, _, steps=steps, step=step):
                if event in ("os.rename", "os.remove", "os.rmdir") and next(steps) == step:
                    os.kill(os.getpid(), signal.SIGKILL)

            try:
                sys.addaudithook(kill)
                replace_entries(new, out)
            finally:
                os._exit(0)
        status = os.waitpid(child, 0)[1]
        run = ki.training.Run(out)
        seeds.append(run.settings["seed"])
        expected = {7: earlier, 0: later}[seeds[-1]]
        assert run.data.timeline.equals(timelines[expected])
        with holding(out):
            assert contents(out) == contents(expected)
            assert not [file for file in out.glob(".[si]*/**/*") if file.stat().st_size]
        if not status:
            break
    assert seeds == [7] + [0] * step
    assert step > 15


@pytest.mark.once
def test_a_run_that_is_replaced_while_open_doesnt_mix_with_the_new_one(shop, earlier, tmp_path):
    opened = ki.training.Run(shutil.copytree(earlier, tmp_path / "run"))
    train(shop, opened.folder, overwrite=True)
    for part in ("model", "metrics"):
        with pytest.raises(ki.InputError, match="has just replaced"):
            getattr(opened, part)


WRITERS = ("runs.run.save_model", "data.timeline._write")


def fail_writes_in(patch, target):
    """Within the function, the system refuses to make a file longer than a few hundred bytes."""
    owner, _, name = target.rpartition(".")
    function = getattr(sys.modules[owner], name)

    def limited(*arguments, **options):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, limits[1]))
        try:
            return function(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    patch.setattr(target, limited)


@pytest.mark.once
@pytest.mark.usefixtures("in_process")
@pytest.mark.parametrize(
    ("command", "targets"),
    [
        (train, ["numpy.savez", *(f"keras_interest.{name}" for name in WRITERS)]),
        (tune, [f"keras_interest.tuning.{n}" for n in ("oracles.write_json", "trials.save_model")]),
        (compare, ["numpy.savez", "keras_interest.comparing.running.write_comparison_page"]),
    ],
    ids=["train", "tune", "compare"],
)
def test_writes_fail(shop, tmp_path, monkeypatch, command, targets):
    command(shop, tmp_path, seed=7)
    before = contents(tmp_path)
    for target in targets:
        with monkeypatch.context() as patch:
            fail_writes_in(patch, target)
            with pytest.raises(OSError, match=r"too large|written"):
                command(shop, tmp_path, overwrite=True)
        assert contents(tmp_path) == before
    command(shop, tmp_path, overwrite=True)
    assert json.loads(next(tmp_path.glob("**/settings.json")).read_text())["seed"] == 0
    assert not list(tmp_path.glob("**/.[suir]*"))


@pytest.mark.once
def test_an_exports_writes_fail(earlier, tmp_path, monkeypatch):
    from keras_interest.serving import convert

    fail_writes_in(monkeypatch, f"{convert.__name__}.write_saved_model")
    with pytest.raises(OSError, match="too large"):
        ki.serving.export(ki.training.Run(earlier), tmp_path / "saved_models" / "shop")
    assert not list(tmp_path.iterdir())


@pytest.mark.once
def test_a_nan_stops_the_epoch_and_leaves_nothing_behind(shop, tmp_path):
    with pytest.raises(ki.InputError, match=r"loss became nan in epoch 1\. Lower"):
        train(shop, tmp_path / "runs" / "run", learning_rate=1e30)
    assert not list(tmp_path.iterdir())


@pytest.mark.once
def test_a_damaged_checkpoint_is_passed_over(shop, write, caplog):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=4)
    model = ki.models.Pooling(data.schema, embedding_dim=4)
    history = ki.training.fit(model, data, checkpoint=write("PK\3\4", "saved.npz"), epochs=1)
    assert len(history["epochs"]) == 1
    assert "training starts anew" in caplog.text
