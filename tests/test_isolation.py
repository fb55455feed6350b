import os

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
