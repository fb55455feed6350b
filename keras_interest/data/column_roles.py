"""Records what each column of a table is used for, and describes that to people."""

import dataclasses

from keras_interest.settings.types import Kind

# Each role has a setting that names its column, such as `user_column`.
ROLES = ["user", "item", "time", "offset", "session", "label", "impression", "rating", "type"]
ROLES += ["position", "weight", "history", "order"]
# What may stand between the values of a list, in the order tried, with a name for each.
SEPARATORS = {"|": "bar", "\x02": "control", "^": "caret", ";": "semicolon", ",": "comma"}
SEPARATORS[" "] = "space"
# Why a column of text is no feature. A signal may still read it.
FREE_TEXT = "free text"


@dataclasses.dataclass(frozen=True)
class ColumnRoles:
    """How the columns of a log, an item table or a user table were read.

    A run keeps this record, so that later files are read in the same way.

    Attributes:
        columns: The names of all the table's columns, in order.
        column_of: The column that has each role, such as `{"user": "userId"}`. Further labels
            have the roles that `label_role` names.
        kinds: The kind of each column that is a feature.
        groups: A log's feature columns, by group: `"event"`, `"context"` or `"candidate"`.
        review: The column of a log that holds review text.
        ignored: Why a column isn't a feature, where there is a reason to give.
        separators: The separator of a column whose cells list items without brackets.
        without_zeros: The label columns in which an empty cell or −1 means "no", not "unknown".
        id_types: The DuckDB type of each role's ids, where the table wasn't a text file.
        library: The library of the DataFrame that the table was, such as `"polars"`.
    """

    columns: list[str] = dataclasses.field(default_factory=list)
    column_of: dict[str, str] = dataclasses.field(default_factory=dict)
    kinds: dict[str, Kind] = dataclasses.field(default_factory=dict)
    groups: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    review: str | None = None
    ignored: dict[str, str] = dataclasses.field(default_factory=dict)
    separators: dict[str, str] = dataclasses.field(default_factory=dict)
    without_zeros: list[str] = dataclasses.field(default_factory=list)
    id_types: dict[str, str] = dataclasses.field(default_factory=dict)
    library: str | None = None

    @property
    def actor(self) -> str:
        """The role of whoever acted: `"user"`, or `"session"` in a log without users."""
        return "user" if "user" in self.column_of else "session"

    @property
    def labels(self) -> list[str]:
        """The label columns, with the main one first."""
        roles = map(label_role, range(len(self.column_of)))
        return [self.column_of[role] for role in roles if role in self.column_of]

    @property
    def prose(self) -> list[str]:
        """The columns of free text, whether or not they are features."""
        kinds = self.kinds | self.ignored
        return [column for column in self.columns if kinds.get(column) in ("text", FREE_TEXT)]

    def describe(self) -> dict[str, str]:
        """Return a phrase for each column, such as `"categorical event feature"`."""
        uses: dict[str | None, list[str]] = {column: [] for column in (*self.columns, None)}
        for role, column in self.column_of.items():
            uses[column].append(role)
        for column, kind in self.kinds.items():
            groups = [f"{group} " for group, names in self.groups.items() if column in names]
            uses[column] += [f"{kind} {group}feature" for group in groups or [""]]
        uses[self.review].append("review text")
        for column, reason in self.ignored.items():
            uses[column].append(reason if reason == FREE_TEXT else f"ignored ({reason})")
        for column, separator in self.separators.items():
            uses[column].append(f"{SEPARATORS[separator]}-separated list")
        for column in self.without_zeros:
            uses[column].append("written without zeros")
        return {column: ", ".join(uses[column]) or "ignored" for column in self.columns}


def label_role(number: int) -> str:
    """Return the role of a label's column: `"label"` for number 0, then `"label 2"` and so on."""
    return f"label {number + 1}" if number else "label"
