"""The questions that a `Run` answers with a DataFrame. `recommending/frames.py` does the work."""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from keras_interest.progress import shows_progress

Library = Literal["pandas", "polars"]


class RunMethods:
    """Gives `Run` its methods for DataFrames."""

    @shows_progress
    def recommend(
        self: Any,
        users: Collection[Any] | None = None,
        *,
        k: int = 10,
        exclude: Collection[Any] | None = None,
        among: Collection[Any] | None = None,
        where: Any = None,
        at_most: Any = None,
        time: Any = None,
        features: Mapping[str, Any] | None = None,
        blend: Mapping[str, float] | None = None,
        library: Library | None = None,
        verbose: bool | None = None,
    ) -> Any:
        """Return a DataFrame of each user's `k` best items, with their `rank` and `score`.

        Its user and item columns have the log's own names and types, so it merges with the log
        and with the item table. The arguments that aren't listed are `training.recommend`'s.

        Args:
            users: Their ids, as a list or a Series. By default all of the run's. A user who isn't
                in the run gets a new visitor's list.
            library: `"pandas"` or `"polars"`. By default that of `users`, or else that of the
                DataFrame that the run was trained on, or else the one that you have imported.
        """
        from keras_interest.recommending import frames

        rules = {"exclude": exclude, "among": among, "where": where, "at_most": at_most}
        return frames.recommend(self, users, k, rules, time, features, blend, library)

    @shows_progress
    def predict(
        self: Any,
        frame: Any,
        *,
        settings: Mapping[str, Any] | None = None,
        blend: Mapping[str, float] | None = None,
        verbose: bool | None = None,
    ) -> Any:
        """Return the pandas or Polars `frame`, with the `score` of each row's item for its user.

        The columns that it needs, and the other arguments, are as for `training.predict`.
        """
        from keras_interest.recommending import frames

        return frames.predict(self, frame, settings, blend)

    def similar(
        self: Any,
        items: Collection[Any] | None = None,
        *,
        k: int = 10,
        exclude: Collection[Any] | None = None,
        among: Collection[Any] | None = None,
        where: Any = None,
        at_most: Any = None,
        library: Library | None = None,
    ) -> Any:
        """Return a DataFrame of the `k` items that are most like each of these, or like each item.

        For a log whose item column is `sku`, it has `sku`, `similar_sku`, `rank` and `score`. The
        score is that of `training.similar`, and the other arguments are as for `recommend`.
        """
        from keras_interest.recommending import frames

        rules = {"exclude": exclude, "among": among, "where": where, "at_most": at_most}
        return frames.similar(self, items, k, rules, library)
