"""Writes a run's or a batch's tables as Parquet, JSON Lines or CSV, a part at a time."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec

from agent_engine.engine.errors import NotFoundError, StoreError, UsageError
from agent_engine.engine.store.reader import RunReader
from agent_engine.engine.values import Json, encode
from agent_engine.engine.views.tables import TABLES, Row, runs_of_batch
from agent_engine.engine.wiring.problems import suggest

type Format = Literal["parquet", "jsonl", "csv"]

_PART_CHARS = 8_000_000
_JSON_COLUMNS = ("data", "output", "snapshot")
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


def stream(data_dir: Path, id: str, table: str, format: str, batch: bool) -> Iterator[bytes]:
    """One table's file. A wrong name is refused at once, before the first part is asked for."""
    if format not in _WRITERS:
        raise UsageError(f'"{format:.40}" is not a format. {suggest(format, _WRITERS)}')
    if table not in (names := _tables(batch)):
        raise UsageError(f'There is no table "{table:.40}". {suggest(table, names)}')
    # A connection of its own, as it lasts as long as whoever reads takes.
    reader = RunReader(data_dir)
    ids = runs_of_batch(reader, id) if batch else [reader.info(id).run_id]

    def rows() -> Iterator[Row]:
        with closing(reader.database):
            for one in [id] if table == "results" else ids:
                yield from TABLES[table].rows(reader, one)

    return _WRITERS[format](TABLES[table].columns, _parts(rows()))


def is_batch(reader: RunReader, id: str) -> bool:
    try:
        return not reader.info(id)
    except NotFoundError:
        with suppress(NotFoundError):
            runs_of_batch(reader, id)
            return True
        raise


def write_folder(data_dir: Path, id: str, folder: Path, format: str, batch: bool) -> list[Path]:
    paths = {folder / f"{table}.{format}": table for table in _tables(batch)}
    if taken := [path for path in paths if path.exists()]:
        raise UsageError(f"{taken[0]} exists already. Remove it, or choose another folder.")
    for path, table in paths.items():
        write_file(path, stream(data_dir, id, table, format, batch))
    return list(paths)


def write_file(path: Path, parts: Iterable[bytes]) -> None:
    """Whole, or not at all."""
    unfinished = path.with_name(f".{path.name}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with unfinished.open("wb") as file:
                file.writelines(parts)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"{path} cannot be written: {error.strerror}.") from None


def _tables(batch: bool) -> list[str]:
    return [name for name in TABLES if batch or name != "results"]


def _parts(rows: Iterable[Row]) -> Iterator[list[Row]]:
    part, size = [], 0
    for row in rows:
        part.append(row)
        size += sum(50 + len(cell) if type(cell) is str else 50 for cell in row)
        if size > _PART_CHARS:
            yield part
            part, size = [], 0
    yield part


class _Sink(io.RawIOBase):
    """A file whose bytes are taken away as they are written."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Json) -> int:
        self._written.append(bytes(data))
        return len(self._written[-1])

    def take(self) -> bytes:
        taken, self._written = b"".join(self._written), []
        return taken


def _parquet(columns: dict[str, type], parts: Iterable[list[Row]]) -> Iterator[bytes]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types: Json = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    types[datetime] = pa.timestamp("us", "UTC")
    schema, sink = pa.schema([(name, types[kind]) for name, kind in columns.items()]), _Sink()
    with pq.ParquetWriter(sink, schema, compression="zstd") as writer:  # type: ignore[arg-type]
        for part in filter(None, parts):
            writer.write_table(pa.table(list(map(list, zip(*part, strict=True))), schema=schema))
            yield sink.take()
    yield sink.take()


def _json_lines(columns: dict[str, type], parts: Iterable[list[Row]]) -> Iterator[bytes]:
    def line(row: Row) -> bytes:
        fields = {
            name: msgspec.Raw(cell) if cell and name in _JSON_COLUMNS else cell
            for name, cell in zip(columns, row, strict=True)
        }
        return encode(fields) + b"\n"

    return (b"".join(map(line, part)) for part in parts)


def _csv(columns: dict[str, type], parts: Iterable[list[Row]]) -> Iterator[bytes]:
    # Without the mark, Excel takes UTF-8 for its own code page.
    yield (",".join(columns) + "\r\n").encode("utf-8-sig")
    for part in parts:
        text = io.StringIO()
        # Every text is quoted, so that it is one cell whichever separator a spreadsheet expects.
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
            ["'" + cell if type(cell) is str and _FORMULA.match(cell) else cell for cell in row]
            for row in part
        )
        yield text.getvalue().encode()


_WRITERS = {"parquet": _parquet, "jsonl": _json_lines, "csv": _csv}
