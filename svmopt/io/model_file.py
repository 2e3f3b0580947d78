"""The saved form of a model: a ZIP archive of JSON and plain arrays. docs/model-format.md defines it."""

import io
import json
import math
import zipfile
from dataclasses import asdict, replace
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse as sp

from svmopt import kernels
from svmopt._util import checks
from svmopt._util.arrays import Array, Table, frozen
from svmopt._util.atomic import replacing
from svmopt._util.inputs import Basis
from svmopt.errors import InputError
from svmopt.io.saved_model import Preparation, SavedModel, Scaling, Solve
from svmopt.io.tables.encoding import Column, Encoding
from svmopt.proof.certificate import Certificate
from svmopt.results.prediction import Predictor
from svmopt.results.result import Result, fit_of

FORMAT, VERSION = "svmopt-model", 1

_KERNELS: dict[str, Any] = {
    "linear": kernels.Linear,
    "poly": kernels.Polynomial,
    "rbf": kernels.RBF,
    "sigmoid": kernels.Sigmoid,
    "precomputed": kernels.Precomputed,
}
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")
_PROBES = 4  # support vectors at which a callable kernel's values are kept, to recognise it by
_PROBE_TOLERANCE = 1e-6  # relative; loose enough for another machine's rounding


def solves_of(results: list[Result]) -> tuple[Solve, ...]:
    """What a saved model keeps of each result."""
    return tuple(Solve(r.status, r.objective, r.solver, r.certificate) for r in results)


def from_result(result: Result) -> SavedModel:
    """A result as a model to save."""
    return SavedModel(fit_of(result).predictor, "single", Preparation(), solves_of([result]))


def save_result(result: Result, path: str | PathLike[str]) -> None:
    """The work of Result.save."""
    save(from_result(result), path)


def save(model: SavedModel, path: str | PathLike[str], preparation: Preparation | None = None) -> None:
    """Write a model file. `preparation` is what was done to the data before the model saw it."""
    predictor = model._predictor
    encoding, first_index, scaling = preparation or model._preparation
    scaling = scaling or model._preparation.scaling
    arrays = {name: getattr(predictor, name) for name in ("b", "w", "support_vectors", "coefficients")}
    arrays |= {} if scaling is None else scaling._asdict()
    kernel: dict[str, Any] | None = None
    if (own := predictor.kernel) is not None:
        kernel = {"name": next((name for name, kind in _KERNELS.items() if type(own) is kind), "callable")}
        if kernel["name"] == "callable":
            arrays["kernel_values"] = _probe(own, predictor.support_vectors)
        else:
            kernel |= vars(own)
    members: dict[str, Any] = {}
    for name, array in arrays.items():
        if sp.issparse(array):
            members |= {f"{name}.{part}.npy": getattr(array, part) for part in _SPARSE_PARTS}
        elif array is not None:
            members[f"{name}.npy"] = array
    header = {
        "format": FORMAT,
        "version": VERSION,
        "task": predictor.task,
        "scheme": model._scheme,
        "labels": None if predictor.labels is None else _plain_labels(predictor.labels),
        "n_features": predictor.n_features,
        "feature_names": predictor.feature_names if encoding is None else encoding.feature_names,
        "columns": None if encoding is None else [column._asdict() for column in encoding.columns],
        "missing_marks": None if encoding is None else encoding.missing_marks,
        "first_index": first_index,
        "basis": predictor.phi is not None,
        "kernel": kernel,
        "arrays": list(members),  # no checksum covers the archive's own list
        "solves": [solve._asdict() | {"certificate": _measures(solve.certificate)} for solve in model.solves],
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(header, indent=1, allow_nan=False, default=lambda number: number.item())
        archive.writestr(zipfile.ZipInfo("model.json"), text)
        for name, values in members.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as out:
                np.save(out, values, allow_pickle=False)


def _measures(certificate: Certificate) -> dict[str, Any]:
    return {k: v if isinstance(v, str) or math.isfinite(v) else None for k, v in asdict(certificate).items()}


def _plain_labels(labels: Array) -> list[Any]:
    plain = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if labels.dtype.kind in "mM" or not all(isinstance(label, str | int | float) for label in plain):
        raise InputError(f"Labels such as {labels[0]!r} cannot be saved. Use text, numbers or booleans.")
    return plain


def _probe(kernel: kernels.Kernel, vectors: Table) -> Array:
    return kernel(vectors[:_PROBES], vectors[:_PROBES]) if vectors.shape[0] else np.zeros((0, 0))


def load(
    path: str | PathLike[str], *, kernel: kernels.KernelLike | None = None, phi: Basis | None = None
) -> SavedModel:
    """Read a model that `save` or `svmopt fit` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
        The model file.
    kernel : callable, optional
        The kernel function that the model was fitted with, if any. Functions are not saved.
    phi : callable, optional
        The basis functions that the model was fitted with, if any.

    Returns
    -------
    SavedModel
        It has `predict` and `decision_function`, and the fit's `status` and `certificate`.

    Raises
    ------
    InputError
        If the file is unreadable, damaged or of a newer version, or `kernel` or `phi` is missing or wrong.
    """
    try:
        header, arrays = _contents(path)
        model = _model(header, arrays)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except _Newer as error:
        raise InputError(f"{path} has format version {error}; this svmopt reads {VERSION}. Upgrade svmopt.") from None
    except Exception as error:  # zipfile, json and NumPy report damage with many kinds of error
        raise InputError(f"{path} is damaged, or is not an svmopt model: {error}") from error

    predictor = model._predictor
    for name, given, needed in (("kernel", kernel, "kernel_values" in arrays), ("phi", phi, header["basis"])):
        if needed and given is None:
            raise InputError(
                f"{path} was fitted with a function as {name}. Pass it again: svmopt.load(path, {name}=...)."
            )
        if given is not None and not needed:
            raise InputError(f"{path} was not fitted with a function as {name}. Drop {name}.")
    if kernel is not None:
        own, known = kernels.as_kernel(kernel), arrays["kernel_values"]
        predictor = replace(predictor, kernel=own)
        if np.abs(_probe(own, predictor.support_vectors) - known).sum() > _PROBE_TOLERANCE * np.abs(known).sum():
            raise InputError(f"This kernel gives other values than the one that {path} was fitted with.")
    if phi is not None:
        width = (predictor.support_vectors if predictor.w is None else predictor.w).shape[-1]
        predictor = replace(predictor, phi=_of_width(phi, width))
    return replace(model, _predictor=predictor)


def _of_width(phi: Basis, width: int) -> Basis:
    def checked(X: Table) -> Any:
        if np.shape(features := phi(X))[1:] != (width,):
            raise InputError(f"phi(X) has shape {np.shape(features)}, but the model was fitted on {width} columns.")
        return features

    if not callable(phi):
        raise InputError(f"phi must be the function that the model was fitted with, not {phi!r}.")
    return checked


class _Newer(Exception):
    """The file's format version, which is above VERSION."""


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"bad {what}")


def _contents(path: str | PathLike[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    with zipfile.ZipFile(path) as archive:
        # Stored members cannot unpack to more than the file's size. Reading one checks its CRC.
        _require(all(m.compress_type == zipfile.ZIP_STORED for m in archive.infolist()), "compression")
        header = json.loads(archive.read("model.json"))
        _require(header["format"] == FORMAT, "format")
        if checks.count("version", header["version"]) > VERSION:
            raise _Newer(header["version"])
        arrays: dict[str, Any] = {}
        for name in header["arrays"]:
            values = np.lib.format.read_array(io.BytesIO(archive.read(name)), allow_pickle=False)
            _require(values.dtype.kind in "if" and np.isfinite(values).all(), name)
            arrays[name.removesuffix(".npy")] = frozen(values)
    for name in ("support_vectors", "coefficients"):
        if f"{name}.data" in arrays:
            *parts, shape = (arrays.pop(f"{name}.{part}").copy() for part in _SPARSE_PARTS)
            arrays[name] = sp.csr_array(tuple(parts), shape=tuple(shape.tolist()))
            arrays[name].check_format()
    _require(set(arrays) <= {"b", "w", "support_vectors", "coefficients", "kernel_values", "mean", "scale"}, "member")
    return header, arrays


def _model(header: dict[str, Any], arrays: dict[str, Any]) -> SavedModel:
    """Every part is checked against the others, so that a model that loads can predict."""
    task = checks.choice("task", header["task"], ("classification", "regression", "one_class", "multiclass"))
    scheme = checks.choice("scheme", header["scheme"], ("single", "ovo", "ovr"))
    features = checks.count("n_features", header["n_features"])
    labels, names = header["labels"], header["feature_names"]
    b, w, kernel = arrays["b"], arrays.get("w"), None
    _require(names is None or (len(names) == features and all(isinstance(name, str) for name in names)), "names")
    _require((labels is None) == (task in ("regression", "one_class")), "labels")
    problems: tuple[int, ...] = ()
    if task == "multiclass":
        problems = (math.comb(len(labels), 2) if scheme == "ovo" else len(labels),)
    else:
        _require(scheme == "single" and (labels is None or len(labels) == 2), "labels")
    if labels is not None:
        _require(all(isinstance(label, str | int | float) for label in labels), "labels")
        labels = frozen(np.array(labels, dtype=object if isinstance(labels[0], str) else None))
    _require(b.shape in ((), problems) and (w is None) != (header["kernel"] is None), "b, w or kernel")
    if w is not None:
        _require(w.shape[:-1] == problems and (header["basis"] or w.shape[-1] == features), "w")
    else:
        settings = dict(header["kernel"])
        name, vectors = settings.pop("name"), arrays["support_vectors"]
        _require(arrays["coefficients"].shape == (vectors.shape[0], *problems), "coefficients")
        if name == "precomputed":
            _require(vectors.ndim == 1 and vectors.dtype.kind == "i", "support vectors")
            _require(((vectors >= 0) & (vectors < features)).all(), "support vectors")
        else:
            _require(vectors.ndim == 2 and (header["basis"] or vectors.shape[1] == features), "support vectors")
        if name == "callable":
            _require(arrays["kernel_values"].shape == (min(_PROBES, vectors.shape[0]),) * 2, "kernel values")
        else:
            kernel = _KERNELS[name](**settings)
    parts = {name: arrays.get(name) for name in ("w", "support_vectors", "coefficients")}
    names = None if names is None else tuple(names)
    predictor = Predictor(task, labels, names, features, phi=None, b=b if b.ndim else float(b), kernel=kernel, **parts)
    solves = tuple(_solve(**solve) for solve in header["solves"])
    _require(solves and isinstance(header["basis"], bool), "solves or basis")
    return SavedModel(predictor, scheme, _preparation(header, arrays), solves)


def _solve(status: str, objective: float, solver: str, certificate: dict[str, Any]) -> Solve:
    measures: dict[str, Any] = dict(certificate)
    for name in measures.keys() - {"basis"}:
        measures[name] = math.inf if measures[name] is None else float(measures[name])
    return Solve(str(status), float(objective), str(solver), Certificate(**measures))


def _preparation(header: dict[str, Any], arrays: dict[str, Any]) -> Preparation:
    encoding, scaling = None, None
    if header["columns"] is not None:
        columns = []
        for entry in header["columns"]:
            words, fill = tuple(map(str, entry["categories"] or ())), entry["fill"]
            _require(fill is None or (fill in words if words else isinstance(fill, int | float)), "fill value")
            columns.append(Column(str(entry["name"]), words or None, fill))
        encoding = Encoding(tuple(columns), tuple(map(str, header["missing_marks"])))
        _require(encoding.feature_names == header["feature_names"], "columns")
    if "scale" in arrays or "mean" in arrays:
        scaling = Scaling(arrays.get("mean"), arrays["scale"])
        shapes = {part.shape for part in scaling if part is not None}
        _require(shapes == {(header["n_features"],)} and (scaling.scale > 0).all(), "scaling")
    return Preparation(encoding, checks.choice("first_index", header["first_index"], (None, 0, 1)), scaling)
