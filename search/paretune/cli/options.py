"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

RunDirectory = Annotated[str, Argument(metavar="RUN", help="A run directory, or its --storage URI.")]
Targets = Annotated[
    list[str] | None, Option("--target", metavar="COLUMN", help="A column to predict. Repeat it.")
]
Test = Annotated[
    float | None, Option(metavar="FRACTION", help="The fraction of rows kept for testing. [default: 0.2]")
]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows with the same value stay on one side of a split.")
]
OrderBy = Annotated[str | None, Option(metavar="COLUMN", help="Validate and test on the latest rows.")]
SplitOption = Annotated[str | None, Option(help="random or order. [default: random, unless that leaks]")]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Run the Python files that are stored with the model.")
]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, by name or by number from 1.")]
Delimiter = Annotated[str | None, Option(help="The character between cells.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
Encoding = Annotated[str | None, Option(help="The text's encoding, such as cp1252.")]
Header = Annotated[int | None, Option(metavar="LINE", help="The line that holds the column names.")]
Columns = Annotated[str | None, Option(metavar="A,B,C", help="The column names, for a file without them.")]
DayFirst = Annotated[bool | None, Option("--day-first/--no-day-first", help="How to read 01/02/2024.")]
TestData = Annotated[
    list[str] | None, Option(metavar="TABLE", help="A file or glob of test rows, in place of --test.")
]
Time = Annotated[str | None, Option(metavar="120s", help="A bound on the whole command.")]
Workers = Annotated[int | None, Option(help="[default: what cores and memory allow]")]
Seed = Annotated[int | None, Option(help="For the splits, the sampler and the weights. [default: 0]")]
Gpus = Annotated[int | None, Option(help="[default: every visible GPU]")]
Address = Annotated[str | None, Option(help="Join this Ray cluster, or `auto`.")]
Model = Annotated[str, Argument(metavar="RUN_OR_MODEL", help="A run directory, or an exported model.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
