"""A results directory reduced to its records, learning curves and accounts, as the reference results ship."""

import gzip
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hdpbench.core.errors import UserError
from hdpbench.results.documents import dump_document
from hdpbench.results.migrations import migrate_record
from hdpbench.results.schema import Manifest, RunRecord
from hdpbench.results.store import Store

if TYPE_CHECKING:
    import pyarrow

REFERENCE = Path(__file__).with_name("reference")
_RECORDS = "records"
_FRAME_COLUMNS = {
    "curves": ["steps", "episodes", "seconds", "return"],
    "steps": ["episode", "step", "time", "portfolio_value"],
    "random_steps": ["episode", "step", "time", "portfolio_value"],
}
"""The step frames are kept for price histories alone, whose verdicts need the account's value per bar."""


class PackedStore(Store):
    """Reads as the directory did, except that it has no weights, and only the frames in `_FRAME_COLUMNS`."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._read_file = cache(self._decompress)

    def read_record(self, key: str) -> RunRecord | None:
        fields = self._read_file(_RECORDS).get(key)
        return fields and RunRecord.model_validate(migrate_record(fields))

    def read_frame(self, record: RunRecord, name: str) -> pyarrow.Table | None:
        import pyarrow

        columns = self._read_file(name).get(record.spec.key)
        return pyarrow.table(columns) if columns else None

    def _decompress(self, name: str) -> dict[str, Any]:
        file = self.directory / f"{name}.json.gz"
        return json.loads(gzip.decompress(file.read_bytes())) if file.exists() else {}


def pack(manifest: Manifest, sources: Sequence[Store], target: Path) -> None:
    """Write the runs of `manifest` to `target`, each from the first of `sources` that has it."""
    files: dict[str, dict[str, Any]] = {name: {} for name in (_RECORDS, *_FRAME_COLUMNS)}
    price_histories = {env.label for env in manifest.envs if env.kind == "price history"}
    for cell in manifest.cells:
        for key in cell.keys:
            source = next((source for source in sources if source.is_finished(key)), None)
            if source is None or (record := source.read_record(key)) is None:
                raise UserError(f"{cell.agent} has not finished on {cell.env}; run the matrix again")
            files[_RECORDS][key] = record.model_dump(mode="json", exclude={"checksums"})
            for name in _FRAME_COLUMNS if cell.env in price_histories else ["curves"]:
                if (frame := source.read_frame(record, name)) is not None:
                    files[name][key] = frame.select(_FRAME_COLUMNS[name]).to_pydict()
    target.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (target / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))
    (target / "manifest.json").write_bytes(dump_document(manifest))
