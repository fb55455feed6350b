import os
import subprocess
import sys
import threading

import pytest

from keras_interest._isolation import Failed, isolated

pytestmark = pytest.mark.once


def test_a_process_that_dies_is_a_failure_of_the_call_alone():
    with pytest.raises(Failed, match="status 9"):
        isolated(os._exit, 9)


def test_what_the_function_prints_doesnt_disturb_its_result():
    assert isolated(os.write, 1, b"noise") == 5


def test_a_fault_of_the_disk_reaches_the_caller(tmp_path):
    with pytest.raises(FileNotFoundError):
        isolated(os.listdir, tmp_path / "absent")


def test_an_object_that_cant_be_sent_is_named():
    with pytest.raises(Failed, match=r"can't be sent.*lock"):
        isolated(id, threading.Lock())


SCRIPT = """
import os, sys, time, keras
from keras_interest._isolation import isolated

@keras.saving.register_keras_serializable("mine")
class Twice(keras.Layer):
    pass

def closure_of(offset):
    return lambda x: (x + offset, keras.saving.get_registered_name(Twice))

def linger():
    print("pid", os.getpid(), flush=True)
    time.sleep(100)

print(*isolated(closure_of(1), 2), flush=True)
isolated(linger)
"""


def test_a_scripts_own_functions_cross_and_a_kill_leaves_no_orphan(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, script], **pipes) as caller:
        try:
            assert caller.stdout.readline() == "3 mine>Twice\n"
            assert any(line.startswith("pid") for line in caller.stderr)
        finally:
            caller.kill()
        caller.communicate(timeout=20)  # An orphan would keep the pipes open.
