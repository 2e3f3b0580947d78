"""svmopt predict: apply a saved model to a data file."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from svmopt.cli import options, output
from svmopt.errors import InputError

if TYPE_CHECKING:
    from svmopt._util.arrays import Array, Table
    from svmopt.io.saved_model import Preparation
    from svmopt.io.tables.cells import Cells
    from svmopt.io.tables.files import Svmlight
    from svmopt.results.prediction import Predictor


def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From fit or tune --out, or from save().")],
    data: options.Data,
    file: options.FileOptions,
    out: Annotated[Path | None, typer.Option("--out", "-o", metavar="FILE", help="Write the CSV here.")] = None,
    keep: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy it to the output. Repeatable.")] = None,
    scores: Annotated[bool, typer.Option("--scores", help="Add the decision values.")] = False,
    skip_incomplete: Annotated[
        bool, typer.Option("--skip-incomplete", help="Predict nothing for a row with a gap or a new category.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Predict each row with a saved model, as CSV. Columns are found by name, and others are ignored."""
    import numpy as np
    import pandas as pd

    from svmopt._util import atomic
    from svmopt.cli.training_data import column_named
    from svmopt.io import model_file, saved_model
    from svmopt.io.tables import files
    from svmopt.io.tables.cells import Cells, listed
    from svmopt.io.tables.csv_output import as_csv
    from svmopt.io.tables.headers import Layout

    output.check_output(out, model, data)
    if out is not None and (as_json or out.suffix.lower() not in ("", ".csv", ".txt")):
        raise InputError("--out writes plain CSV. Name a .csv file, and drop --json.")
    saved, content = model_file.load(model), files.read(data, Layout(**vars(file)))
    predictor, preparation = saved_model.predictor_of(saved), saved_model.preparation_of(saved)
    if isinstance(content, files.Svmlight):
        X = _svmlight_features(predictor, preparation, content)
        cells = Cells({"label": content.y}, np.arange(len(content.y)) + 1)
        complete: Array = np.ones(X.shape[0], dtype=bool)
    else:
        X, cells = _table_features(predictor, preparation, content, skip_incomplete), content
        complete = np.asarray(~np.isnan(X).any(axis=1))
    if not complete.any():
        raise InputError("No row is complete, so there is nothing to predict.")
    if not complete.all():
        skipped = cells.rows[~complete].tolist()
        output.say(f"No prediction for {len(skipped):,} incomplete rows: {listed(skipped)}.")

    values = saved.decision_function(X[complete])
    answers = {"prediction": predictor.decide(values)}
    if scores:
        names = ["score"] if values.ndim == 1 else [f"score {label}" for label in np.asarray(saved.labels)]
        answers |= dict(zip(names, values.reshape(len(values), -1).T, strict=True))
    kept = {name: cells.words(column_named(cells, name)) for name in keep or ()}
    if clashes := [name for name in kept if name in answers]:
        raise InputError(f"--keep cannot copy {clashes[0]!r}, since the output has its own column of that name.")
    table = pd.DataFrame(answers, index=np.flatnonzero(complete), dtype=object).reindex(range(len(complete)))
    table = pd.concat([pd.DataFrame(kept, index=table.index), table], axis=1)
    if as_json:
        output.print_json(table.to_dict("list"))
    elif out is not None:
        with atomic.replacing(out) as target:
            target.write(as_csv(table).encode())
        output.say(f"Wrote {len(table):,} rows to {out}.")
    elif sys.stdout.isatty():
        print(output.plain(as_csv(table)), end="")
    else:
        sys.stdout.buffer.write(as_csv(table).encode())


def _svmlight_features(predictor: "Predictor", preparation: "Preparation", content: "Svmlight") -> "Table":
    if predictor.feature_names is not None:
        raise InputError("The model finds its columns by name, and an svmlight file has no names.")
    first = preparation.first_index
    if first is None:  # the model was fitted on arrays
        first = int(content.X.indices.min(initial=1) > 0)
        if first and content.X.shape[1] <= predictor.n_features:
            output.say("The file has neither the first nor the last feature. Its indices are taken to start at 1.")
    return content.features(first, predictor.n_features)


def _table_features(predictor: "Predictor", preparation: "Preparation", cells: "Cells", skip: bool) -> "Array":
    from svmopt.io.tables.encoding import Column, Encoding

    names, width = predictor.feature_names or tuple(cells.columns), predictor.n_features
    if len(names) != width:
        raise InputError(
            f"The model has no column names, so the data must have just its {width} features, in order. "
            f"It has {len(names)} columns."
        )
    encoding = preparation.encoding or Encoding(tuple(map(Column, names)))
    return encoding.features(cells, advice=None if skip else "Correct it, or add --skip-incomplete.")
