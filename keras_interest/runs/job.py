"""Manages a command's output folder: checks it, locks it, and begins, resumes or ends work."""

import abc
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from keras_interest._staging import INCOMING, current, entries, write_json
from keras_interest.errors import InputError, overwrite_argument
from keras_interest.runs import ownership
from keras_interest.runs.lock import holding
from keras_interest.runs.ownership import PLAN, REPLACING, RUNS, SEARCH, UNFINISHED
from keras_interest.runs.plans import Plan, has_plan, plan_in, refuse_changes


class Job(abc.ABC):
    """A job is one command's work in the folder `out`. Each kind of command has a subclass.

    Attributes:
        folder: Where the work is done. This is `out`, or a hidden subfolder while `out` still
            holds the result that the work will replace.
    """

    # The names of the subfolders that hold the work in progress, and its plan.
    work: ClassVar[str]
    plan_folder: ClassVar[str]
    # The file that marks a finished result, for commands whose work in `out` would spoil one.
    result: ClassVar[str | None] = None

    def __init__(self, out: str | os.PathLike[str], overwrite: bool) -> None:
        self.out = self.folder = Path(out)
        self.overwrite = overwrite

    @abc.abstractmethod
    def check(self, inputs: Iterable[Path] = ()) -> None:
        """Raise if the work would replace an input, a user's file, or a result that must stay."""

    @contextmanager
    def locked(self, inputs: Iterable[Path] = ()) -> Iterator[None]:
        """Check the folder, and hold its lock so that no other command writes to it."""
        self.check(inputs)
        with holding(self.out):
            yield

    def locate(self, plan: Plan) -> None:
        """Choose `folder`: a hidden subfolder if the work replaces a finished result."""
        apart = self.overwrite or has_plan(self.out / REPLACING / self.plan_folder, plan)
        if apart and self.result and current(self.out, self.result).exists():
            self.folder = self.out / REPLACING

    def begin(self, plan: Plan) -> None:
        """Resume the folder's work if it began with this plan, and otherwise start anew.

        Raises:
            InputError: When the earlier work has another plan, and may not be discarded.
        """
        self.locate(plan)
        planned = self.folder / self.plan_folder
        self._before_beginning(resuming=has_plan(planned, plan))
        if has_plan(planned, plan):
            return
        if not self._may_discard() and (earlier := plan_in(planned)):
            refuse_changes(planned, earlier, plan)
        ownership.discard_own(self.folder, self.work)
        write_json(planned / PLAN, plan)

    def finish(self) -> None:
        """Move the new result into `out`, if it was made in the hidden subfolder."""
        if self.folder != self.out:
            ownership.replace_own(self.folder, self.out)

    def _before_beginning(self, resuming: bool) -> None:  # noqa: B027
        """Run the checks that depend on whether the work resumes."""

    def _may_discard(self) -> bool:
        return self.overwrite


class TrainingJob(Job):
    """The job of `train`. It keeps checkpoints in a hidden subfolder until the run is written."""

    work = plan_folder = UNFINISHED

    @property
    def checkpoints(self) -> Path:
        """The folder that holds the state of the last finished epoch."""
        return self.out / UNFINISHED

    @property
    def has_checkpoints(self) -> bool:
        """Whether there is an epoch to resume from."""
        return any(self.checkpoints.glob("*.npz"))

    def check(self, inputs: Iterable[Path] = ()) -> None:
        begun = (self.checkpoints / PLAN).is_file()
        check_run_folder(self.out, self.overwrite or begun, inputs=inputs)

    def finish(self) -> None:
        ownership.discard_own(self.out, UNFINISHED)

    def _before_beginning(self, resuming: bool) -> None:
        check_run_folder(self.out, self.overwrite or resuming)

    def _may_discard(self) -> bool:
        return self.overwrite or not self.has_checkpoints


class SearchJob(Job):
    """The job of `tune`. Its folder is a run folder that also holds the trials and their report."""

    work = plan_folder = SEARCH
    result = "run.json"

    def check(self, inputs: Iterable[Path] = ()) -> None:
        begun = (self.out / REPLACING).is_dir()
        check_run_folder(self.out, self.overwrite or begun, search=True, inputs=inputs)

    def begin(self, plan: Plan, anew: bool = False) -> None:
        """Resume or start the search. With `anew`, discard earlier trials whatever their plan."""
        self._anew = anew
        super().begin(plan)

    def _before_beginning(self, resuming: bool) -> None:
        if self.folder == self.out:
            check_run_folder(self.out, self.overwrite, search=True)
        if self._anew or (self.overwrite and not resuming):
            for entry in (*ownership.SEARCH_REPORTS, SEARCH):
                ownership.discard_own(self.folder, entry)


class ComparisonJob(Job):
    """The job of `compare`. `runs` are the paths, within the folder, of the runs that it trains."""

    work, plan_folder = RUNS, ""
    result = "comparison.json"

    def __init__(self, out: str | os.PathLike[str], overwrite: bool, runs: Sequence[str]) -> None:
        super().__init__(out, overwrite)
        self._runs = runs

    def check(self, inputs: Iterable[Path] = ()) -> None:
        if self.out.is_dir() and entries(self.out) and not (self.out / PLAN).is_file():
            raise InputError(f"{self.out}: This holds other files. Choose another folder.")
        touched = [f"{run}/{entry}" for run in self._runs for entry in ownership.RUN_ENTRIES]
        touched += [f"{run}.npz" for run in self._runs]
        if self.overwrite or any((self.out / name).exists() for name in (REPLACING, INCOMING)):
            touched = [RUNS]
        ownership.refuse_others(self.out, [*ownership.COMPARISON_ENTRIES, *touched], inputs)

    def begin(self, plan: Plan) -> None:
        super().begin(plan)
        ownership.record_runs(self.folder, self._runs)


def check_run_folder(
    folder: Path, overwrite: bool, search: bool = False, inputs: Iterable[Path] = ()
) -> None:
    """Raise unless a run may be written to the folder. `search` says that `tune` is writing it."""
    touched = ownership.SEARCH_ENTRIES if search else ownership.RUN_ENTRIES
    ownership.refuse_others(folder, touched, inputs)
    if not folder.exists() or (folder.is_dir() and not entries(folder)):
        return
    if search and entries(folder) == {SEARCH} and not any((folder / SEARCH).glob("*")):
        return  # A worker of a distributed search has started before its chief.
    searched, has_run = (folder / SEARCH / PLAN).is_file(), ownership.is_run(folder)
    if searched and not search:
        raise InputError(f"{folder}: This holds a search. Choose another folder.")
    if not (has_run or searched or (folder / UNFINISHED / PLAN).is_file()):
        raise InputError(f"{folder}: This exists, and is not a run folder. Choose another place.")
    if has_run and not (overwrite or searched):
        raise InputError(
            f"{folder}: A run is already here. Choose another folder, or pass "
            f"{overwrite_argument()}."
        )
