"""Predictions as a table or a page."""

import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from latpred.errors import UsageError
from latpred.files import check_output_path
from latpred.profiles.prediction import Prediction
from latpred.report.page import save_page
from latpred.report.rows import COLUMNS, row_of, save_csv

if TYPE_CHECKING:
    from pandas import DataFrame

Predictions = Prediction | Iterable[Prediction]


def to_dataframe(predictions: Predictions) -> "DataFrame":
    """A pandas table with a row for each prediction.

    Args:
        predictions: One prediction, or several.
    """
    from pandas import DataFrame

    return DataFrame(map(row_of, _checked(predictions)), columns=COLUMNS)


def write_csv(predictions: Predictions, path: str | os.PathLike[str]) -> None:
    """Write the rows of `to_dataframe` to a CSV file.

    Args:
        predictions: One prediction, or several.
        path: The file, whose name ends in `.csv`.
    """
    save_csv(_checked(predictions), check_output_path(path, ".csv"))


def write_report(predictions: Predictions, path: str | os.PathLike[str]) -> None:
    """Write one HTML page that compares the predictions, and shows each one's kernels.

    Args:
        predictions: One prediction, or several.
        path: The file, whose name ends in `.html`.
    """
    file = check_output_path(path, ".html", ".htm")
    if not (given := list(_checked(predictions))):
        raise UsageError("There is nothing to report. Give at least one prediction.")
    save_page(given, file)


def _checked(predictions: Predictions) -> Iterator[Prediction]:
    for prediction in predictions if isinstance(predictions, Iterable) else [predictions]:
        if not isinstance(prediction, Prediction):
            raise UsageError(
                f"A {type(prediction).__name__} is not a prediction. Pass what latpred.predict "
                "or predict_many returns, without any errors."
            )
        yield prediction
