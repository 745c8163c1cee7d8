"""CSV and TSV, plain or gzipped. chardet detects the encoding, CleverCSV the delimiter, and Arrow parses."""

import codecs
import gzip
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from paretune.config.data import Dialect
from paretune.errors import InputError
from paretune.io import limits
from paretune.io.cells import TEXT, Block, make_table, normalize_name
from paretune.io.header import TableSource, find_header

BLOCK_CHARACTERS = 4_000_000
_FIRST_BLOCK_CHARACTERS = 1 << 16  # usually enough to find the header
_CHUNK_BYTES = 1 << 19
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "big5", "euc-jp", "gb18030"]
_ENCODINGS += ["koi8-r", *(f"cp{code_page}" for code_page in (874, 932, 949, *range(1250, 1257)))]
_SEPARATOR = "\x1f"  # a delimiter that no text contains
_QUOTED = r'"(?:[^"]++|"")*+"?'


def open_delimited(path: Path, dialect: Dialect, fallback: Dialect, *, is_streaming: bool) -> TableSource:
    encoding = dialect.encoding or _detect_encoding(path, fallback)
    delimiter = dialect.delimiter or _detect_delimiter(path, encoding, fallback)
    if not is_streaming:
        _check_unpacked_size(path, delimiter)
    rows = (
        (int(line), [cell for cell in row.values() if cell is not None])
        for block in _read_blocks(path, encoding, delimiter, 1)
        for line, row in zip(block.lines, block.cells.to_pylist(), strict=True)
    )
    header = find_header(path.name, "line", rows, dialect)
    if not dialect.encoding and not _is_unicode(encoding):
        header.notes.append(f"Read the text as {encoding}; --encoding or data.encoding changes that.")
    return TableSource(
        path.name,
        "line",
        header,
        dialect.model_copy(update={"delimiter": delimiter, "encoding": encoding}),
        lambda: _read_blocks(path, encoding, delimiter, header.field_count),
    )


def _open_binary(path: Path) -> IO[bytes] | gzip.GzipFile:
    with path.open("rb") as stream:
        return gzip.open(path) if stream.read(2) == b"\x1f\x8b" else path.open("rb")


def _open_text(path: Path, encoding: str, newline: str | None) -> IO[str]:
    try:
        "".encode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r} (--encoding or data.encoding).") from None
    return io.TextIOWrapper(_open_binary(path), encoding, newline=newline)


def _is_unicode(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith("utf")


def _detect_encoding(path: Path, fallback: Dialect) -> str:
    """Unicode identifies itself. Among code pages, that of `fallback` takes precedence over an estimate."""
    with _open_binary(path) as stream:
        sample = stream.read(_CHUNK_BYTES)
        if b"\0" not in sample[:100]:  # not UTF-16: only the non-ASCII words are evidence
            while sample and sample.isascii() and stream.tell() < limits.LIMITS["bytes when unpacked"]:
                sample = stream.read(_CHUNK_BYTES)
            sample += stream.read(_CHUNK_BYTES) + stream.readline(BLOCK_CHARACTERS)
            words = dict.fromkeys(re.findall(rb"[@-\xff]+", sample))
            sample = b"".join(word + b"\n" for word in words if not word.isascii())
    results = chardet.detect_all(sample, ignore_threshold=True, include_encodings=_ENCODINGS)
    scores = defaultdict(float, {result["encoding"] or "utf-8": result["confidence"] for result in results})
    # chardet takes no prior, and a few isolated non-ASCII bytes fit many code pages by chance.
    if not sample.isascii() and not re.search(rb"[\x80-\xff]{3}", sample):
        scores["Windows-1252"] += max(0.5 / sum(byte > 127 for byte in sample) ** 2, 0.02)
    encoding = max(scores, key=scores.__getitem__)
    if fallback.encoding and not _is_unicode(fallback.encoding) and not _is_unicode(encoding):
        return fallback.encoding
    return encoding


def _detect_delimiter(path: Path, encoding: str, fallback: Dialect) -> str:
    import clevercsv  # takes 0.2 s, which other formats need not pay

    with _open_text(path, encoding, newline=None) as stream:
        lines = filter(str.strip, iter(lambda: stream.readline(BLOCK_CHARACTERS), ""))
        sample = [line[:2_000].strip("\n\ufeff") for line in itertools.islice(lines, 30)] or [""]
    if "\0" in sample[0]:
        raise InputError(f"{path.name} is not a CSV, TSV, gzip, xlsx, xls or Parquet file.")
    if normalize_name(sample[0].strip('"')) in map(normalize_name, fallback.columns or ()):
        return _SEPARATOR  # the header is one column name, so a comma below it is part of a value
    # A bar that first appears below a delimited line separates tags, not columns.
    is_bar_first = "|" in next((line for line in sample if re.search("[,;\t|]", line)), "")
    candidates = {*",;\t", "|" if is_bar_first else ",", fallback.delimiter or ","}
    detected = clevercsv.Sniffer().sniff("\n".join(sample).replace("\0", ""), delimiters=sorted(candidates))
    return (detected and detected.delimiter) or ","


def _check_unpacked_size(path: Path, delimiter: str) -> None:
    """Refuse an oversized file before it fills the memory. The size that gzip records wraps at 4 GiB."""
    cell_count = 0
    with _open_binary(path) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            codes = np.frombuffer(chunk, np.uint8)
            cell_count += int(np.count_nonzero((codes == ord("\n")) | (codes == delimiter.encode()[0])))
            limits.check(path.name, "cells", cell_count)
            limits.check(path.name, "bytes when unpacked", stream.tell())


def _read_blocks(path: Path, encoding: str, delimiter: str, width: int) -> Iterator[Block]:
    """Yield every record with its line number. Most records are expected to have `width` fields."""
    # Arrow accepts text after a closing quote, so two stray quotes would merge the rows between them.
    field = f" *+(?:{_QUOTED}|[^{re.escape(delimiter)}\n]*+)"
    record = re.compile(f"{field}(?:{re.escape(delimiter)}{field})*+")
    pending, first_line = "", 1
    for chunk in _read_lines(path, encoding):
        text = pending + chunk
        lines = text.split("\n")  # the last is empty; a record with an open quote absorbs it
        limits.check(path.name, "characters in one row", max(map(len, lines)))
        if delimiter == " " or ('"' in text and f'{delimiter} "' in text):  # Arrow has no skipinitialspace
            text = re.sub(f"(?m)(?:^|(?<={re.escape(delimiter)})) *+({_QUOTED})?", r"\1", text)
        cells = _parse_records(path.name, text, delimiter, width, len(lines))
        starts = np.arange(len(cells))
        if len(cells) < len(lines):
            counts = np.sum([pc.count_substring(column, "\n").fill_null(0) for column in cells], axis=0)
            starts += np.cumsum(counts) - counts
        for index in np.flatnonzero(np.diff(starts) > 1):
            if not record.fullmatch("\n".join(lines[starts[index] : starts[index + 1]])):
                raise InputError(f"{path.name}, line {first_line + starts[index]}: check the quotes.")
        block = Block(cells, starts + first_line)[:-1]
        if width > 1 and min(lines[:-1], default="")[:1] <= " ":  # then some line may be blank
            block = block.filter(np.array([bool(line.strip(" ")) for line in lines])[starts[:-1]])
        yield block
        pending, first_line = "\n".join(lines[starts[-1] :]), first_line + starts[-1]
        limits.check(path.name, "characters in one row", len(pending))
    if pending:
        raise InputError(f"{path.name}, line {first_line}: check the quotes. One is never closed.")


def _read_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield chunks of whole lines that end in LF. Python's csv module on Windows writes CR CR LF."""
    size, partial = _FIRST_BLOCK_CHARACTERS, ""
    with _open_text(path, encoding, newline="") as stream:
        while text := partial + (stream.read(min(size, BLOCK_CHARACTERS)) or "\n" * bool(partial)):
            end = max(text.rfind("\n"), text.rfind("\r", 0, -2)) + 1
            text, partial, size = text[:end], text[end:], 8 * len(text)
            limits.check(path.name, "characters in one row", len(partial))
            if "\r" in text:
                text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
            yield text


def _parse_records(name: str, text: str, delimiter: str, width: int, line_count: int) -> pa.Table:
    """Parse `text` as text columns. Records of other widths are parsed by width, and padded with nulls."""
    limits.check(name, "columns", width)
    limits.check(name, "cells", width * line_count)
    if not delimiter.isascii():  # Arrow's delimiter is one byte
        cells = _parse_records(name, text.replace(delimiter, _SEPARATOR), _SEPARATOR, width, line_count)
        return make_table([pc.replace_substring(column, _SEPARATOR, delimiter) for column in cells.columns])
    data = f"{text}\n".encode()
    ragged = defaultdict(list)

    def collect_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.actual_columns].append(row)
        return "skip"

    names = [str(index) for index in range(width)]
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=collect_row
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
    )
    if not ragged:
        return cells
    limits.check(name, "cells", max(ragged) * line_count)
    tables = [
        _parse_records(name, "\n".join(row.text for row in rows), delimiter, count, len(rows))
        for count, rows in ragged.items()
    ]
    indices = [row.number - 1 for rows in ragged.values() for row in rows]
    order = np.argsort(np.concatenate([np.delete(np.arange(len(cells) + len(indices)), indices), indices]))
    return pa.concat_tables([cells, *tables], promote_options="default").take(order)
