import logging
import time

import pytest

import keras_interest as ki
from keras_interest._isolation import silence
from keras_interest.progress import get_logger, progress, shows_progress

pytestmark = pytest.mark.once

logger = get_logger("keras_interest.tests")


@shows_progress
def work(inner=None, verbose=False):
    logger.info("Read %s", "a\x1b[2J")
    logger.warning("Look")
    return inner and inner()


def test_messages_go_to_the_logger(caplog, capsys):
    caplog.set_level(logging.INFO, "keras_interest")
    work()
    assert [(r.levelname, r.message) for r in caplog.records] == [
        ("INFO", "Read a\\x1b[2J"),
        ("WARNING", "Look"),
    ]
    assert capsys.readouterr().err == ""


def test_verbose_shows_them_once_and_reaches_inner_calls(capsys):
    work(work, True)
    assert capsys.readouterr().err == "Read a\\x1b[2J\nWarning: Look\n" * 2


def test_a_fault_leaves_logging_as_it_was():
    with pytest.raises(ki.InputError):
        ki.training.train("absent.csv", "din", "unwritten", verbose=True)
    ours = logging.getLogger("keras_interest")
    assert (progress.is_shown, ours.level, ours.propagate, ours.handlers) == (False, 0, True, [])


def test_a_command_says_what_it_is_doing_when_it_has_been_silent(monkeypatch, capfd):
    monkeypatch.setattr("keras_interest.progress._SILENT_SECONDS", 0.02)

    def heard(text):
        deadline = time.monotonic() + 20
        while text not in capfd.readouterr().err:
            assert time.monotonic() < deadline

    with progress.never_silent():
        with silence():
            heard("  Working (")
        with progress.bar("Epoch 1", 1200) as show:
            show(7)
            heard("  Epoch 1: step 7 of 1,200 (")
        heard("  Working (")
