"""What `evaluate` prints."""

from rich import box
from rich.table import Table

from paretune.cli.summary import make_plain_console
from paretune.formatting import escape_control_characters, format_number
from paretune.inference.evaluation import EvaluationResult

_MAX_SHIFT_COUNT = 5
_MAX_HEADS_WITH_ALL_METRICS = 4


def print_evaluation(result: EvaluationResult) -> None:
    console = make_plain_console()

    def print_line(line: str) -> None:
        console.print(escape_control_characters(line), soft_wrap=True)

    print_line(f"Model {result['model']} on {result['row_count']:,} labeled rows.")
    print_line(_describe_degradation(result))
    console.print(_make_score_table(result))
    if result["bias"]:
        print_line("Bias (prediction minus label):")
    for head, bias in result["bias"].items():
        print_line(f"  {head}: {_format_estimate(bias['value'], bias['standard_error'])}")
    if shifts := result["shifted_inputs"][:_MAX_SHIFT_COUNT]:
        print_line("Inputs that have shifted most (0 is the training distribution, 1 is disjoint from it):")
    elif result["is_shift_measured"]:
        print_line("No clear shift was found in the inputs.")
    for shift in shifts:
        print_line(f"  {shift['input']} ({shift['distance']:.2f}): {shift['description']}")
    for note in result["notes"]:
        print_line(f"Note: {note}")


def _make_score_table(result: EvaluationResult) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for title in ("score", "new rows", f"{result['reference']} rows", ""):
        table.add_column(title, justify="right" if title.endswith("rows") else "left", overflow="fold")
    shows_all_metrics = len(result["objectives"]) <= _MAX_HEADS_WITH_ALL_METRICS
    for key in result["scores"] if shows_all_metrics else result["objectives"]:
        table.add_row(
            escape_control_characters(key),
            _format_estimate(result["scores"].get(key), result["standard_errors"].get(key)),
            _format_estimate(
                result["reference_scores"].get(key), result["reference_standard_errors"].get(key)
            ),
            "clearly worse" if key in result["worse"] else "",
        )
    return table


def _format_estimate(value: float | None, standard_error: float | None) -> str:
    return format_number(value, 4) + (
        "" if standard_error is None else f" ± {format_number(standard_error, 2)}"
    )


def _describe_degradation(result: EvaluationResult) -> str:
    """One sentence that says whether the new scores are clearly worse than the reference scores."""
    scores, references, name = result["scores"], result["reference_scores"], result["reference"]
    if not any(key in scores and key in result["standard_errors"] for key in result["objectives"]):
        return f"These rows are too few to compare with the {name} rows."
    if not result["worse"]:
        return f"No head is clearly worse than on the {name} rows."
    changes = [
        f"{key} is {format_number(scores[key], 4)} against {format_number(references[key], 4)}"
        for key in result["worse"]
    ]
    return (
        f"The model is clearly worse on these rows than on its {name} rows: {', '.join(changes)}. "
        "To train it on newer rows, use `paretune refit`."
    )
