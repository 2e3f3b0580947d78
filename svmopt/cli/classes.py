"""Classes on the command line: naming them, weighting them, and scoring each."""

from typing import TYPE_CHECKING, Any

from svmopt.errors import InputError

if TYPE_CHECKING:
    from svmopt.cli.training_data import TrainingData


def labels_named(texts: list[str], classes: list[Any], flag: str) -> list[Any]:
    """The classes that the user typed after an option."""
    from svmopt.io.tables.cells import is_number, listed, tidy

    if not classes:
        raise InputError(f"{flag} applies only to classification.")
    by_text, labels = {str(label): label for label in classes}, []
    for text in map(tidy, texts):
        same_number = [label for label in classes if is_number(text) and label == float(text)]
        if text not in by_text and not same_number:
            raise InputError(f"There is no class {text!r}. The classes are {listed(classes, 20)}.")
        labels.append(by_text[text] if text in by_text else same_number[0])
    return labels


def class_options(given: "TrainingData", multiclass: str | None, balanced: bool, weights: list[str] | None) -> Any:
    """--multiclass, --balanced and --class-weight as SVC's arguments. They are refused where they do not apply."""
    if multiclass and not given.needs_binary_split:
        raise InputError("--multiclass applies only when three or more classes are split into binary problems.")
    if (balanced or weights) and not given.classes:
        raise InputError(f"{'--balanced' if balanced else '--class-weight'} applies only to classification.")
    if balanced and weights:
        raise InputError("Give --balanced or --class-weight, not both.")
    class_weight: Any = "balanced" if balanced or weights == ["balanced"] else None
    if weights and class_weight is None:
        class_weight = _class_weights(weights, given.classes)
    return {"multiclass": multiclass or "ovo", "class_weight": class_weight}


def _class_weights(texts: list[str], classes: list[Any]) -> dict[Any, float]:
    from svmopt._util import checks
    from svmopt.cli.options import literal

    weights = {}
    for text in texts:
        # A label may itself hold a comma.
        for pair in [text] if text.rpartition("=")[0] in classes else text.split(","):
            name, equals, weight = pair.rpartition("=")
            if not equals:
                raise InputError(f"--class-weight takes LABEL=WEIGHT, or the word balanced alone, not {pair!r}.")
            if (label := labels_named([name], classes, "--class-weight")[0]) in weights:
                raise InputError(f"Give the weight of class {label!r} once.")
            weights[label] = checks.non_negative(f"The weight of class {label!r}", literal(weight.strip()))
    return weights
