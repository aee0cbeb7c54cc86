"""The results directory. Its layout is documented in docs/store.md."""

import io
import itertools
import os
import shutil
import tempfile
import uuid
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from hdpbench.core.atomic_io import open_synced, write_atomic
from hdpbench.core.errors import UserError
from hdpbench.results.documents import DamagedError, dump_document, read_document
from hdpbench.results.migrations import complete_format_1_record, migrate_manifest, migrate_record
from hdpbench.results.schema import Manifest, RunRecord

if TYPE_CHECKING:
    import pyarrow


WEIGHTS = "weights.safetensors"
PROBLEM = "problem.json"
TRACEBACK = "traceback.txt"
_RECORD = "run.json"
_HISTORY = "history"


class Store:
    """Readers need no lock: every write appears whole, by a rename."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        """`directory` may also be an earlier manifest in a directory's `history`."""
        if not isinstance(directory, str | os.PathLike):
            raise UserError(f"{directory!r} is not the path of a results directory")
        path = Path(directory).absolute()  # so that loaded results survive os.chdir
        is_archived = path.parent.name == _HISTORY and path.is_file()
        self.directory = path.parents[1] if is_archived else path
        self.display_name = os.fspath(directory)
        self._manifest = path if is_archived else path / "manifest.json"
        self._scratch = self.directory / ".hdpbench-scratch"

    def has_manifest(self) -> bool:
        return self._manifest.exists()

    def read_manifest(self) -> Manifest:
        if not self.has_manifest():
            raise UserError(f"{self.display_name} holds no results: it has no manifest.json")
        return read_document(self._manifest, lambda fields: Manifest.model_validate(migrate_manifest(fields)))

    def read_record(self, key: str) -> RunRecord | None:
        """The stored run, or None if there is none yet."""

        def parse_record(fields: dict[str, Any]) -> RunRecord:
            record = RunRecord.model_validate(migrate_record(fields))
            if record.spec.key != key:
                raise ValueError("it describes another run")
            if fields["format"] == 1:
                with suppress(DamagedError):  # a damaged frame leaves the record valid
                    return complete_format_1_record(record, self.read_frame)
            return record

        return (
            read_document(self.get_run_directory(key) / _RECORD, parse_record) if self.has_run(key) else None
        )

    def has_run(self, key: str) -> bool:
        return self.get_run_directory(key).exists()

    def iterate_records(self) -> Iterator[RunRecord]:
        """Every intact record in the directory, whether or not the manifest lists it."""
        for directory in sorted(self.directory.glob("runs/*")):
            with suppress(DamagedError):
                if record := self.read_record(directory.name):
                    yield record

    def read(self, record: RunRecord, name: str) -> bytes:
        file = self.get_run_directory(record.spec.key) / name
        content = file.read_bytes() if file.is_file() else b""
        if zlib.crc32(content) != record.checksums[name]:
            raise DamagedError(f"{file} is damaged; run the matrix again to replace that run")
        return content

    def read_frame(self, record: RunRecord, name: str) -> pyarrow.Table | None:
        """One of a run's `FRAMES`, or None if the run has none."""
        from pyarrow.parquet import ParquetFile

        if (file := f"{name}.parquet") not in record.checksums:
            return None
        return ParquetFile(io.BytesIO(self.read(record, file))).read(use_threads=False)

    def is_finished(self, key: str) -> bool:
        """Whether the run is stored whole, and need not be tried again."""
        try:
            if (record := self.read_record(key)) is None:
                return False
            for name in record.checksums:
                self.read(record, name)
        except DamagedError:
            return False
        return record.status != "failed"

    def read_checkpoint(self, key: str) -> bytes | None:
        file = self._get_checkpoint_path(key)
        return file.read_bytes() if file.is_file() else None

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """Hold the directory's lock, which the writing methods need. It ends with the process."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with FileLock(self.directory / ".hdpbench-lock", timeout=1):
                self._refuse_foreign_manifest()
                shutil.rmtree(self._scratch, ignore_errors=True)
                self._scratch.mkdir()
                (self.directory / "runs").mkdir(exist_ok=True)
                try:
                    yield
                finally:
                    shutil.rmtree(self._scratch, ignore_errors=True)
        except Timeout:
            raise UserError(
                f"another command is writing to {self.display_name}; wait, or choose another --out"
            ) from None
        except OSError as error:
            advice = "the runs stored so far are safe, and the same command resumes from them"
            raise UserError(
                f"cannot write to {self.display_name}: {error.strerror or error}; {advice}"
            ) from error

    def write_manifest(self, manifest: Manifest) -> None:
        self._replace(self._manifest, dump_document(manifest))

    def archive(self, file_name: str) -> Path:
        """Copy a file of the directory into its `history` before it is replaced. Return the relative path."""
        (history := self.directory / _HISTORY).mkdir(exist_ok=True)
        targets = (history / f"{number}-{file_name}" for number in itertools.count(1))
        target = next(target for target in targets if not target.exists())
        self._replace(target, (self.directory / file_name).read_bytes())
        return target.relative_to(self.directory)

    def discard_manifest(self) -> None:
        self._move_to_replaced(self._manifest)

    def write_file(self, name: str, content: bytes) -> Path:
        self._replace(self.directory / name, content)
        return self.directory / name

    def write_run(self, record: RunRecord, files: Mapping[str, bytes]) -> None:
        record = record.model_copy(
            update={"checksums": {name: zlib.crc32(data) for name, data in files.items()}}
        )
        draft = self._scratch / uuid.uuid4().hex
        draft.mkdir()
        contents = {**files, _RECORD: dump_document(record)}

        def write_draft_file(name: str) -> None:  # renaming the directory makes all of them atomic
            with open_synced(draft / name) as stream:
                stream.write(contents[name])

        with ThreadPoolExecutor(len(contents)) as pool:  # a disk batches concurrent flushes
            list(pool.map(write_draft_file, contents))
        target = self.get_run_directory(record.spec.key)
        if target.exists():  # a failed or damaged attempt, whose log and intact files may still be needed
            self._move_to_replaced(target)
        draft.rename(target)
        if record.status != "failed":
            with suppress(FileNotFoundError, IsADirectoryError):
                self._get_checkpoint_path(record.spec.key).unlink()

    def write_checkpoint(self, key: str, content: bytes) -> None:
        self._get_checkpoint_path(key).parent.mkdir(exist_ok=True)
        self._replace(self._get_checkpoint_path(key), content)

    def _refuse_foreign_manifest(self) -> None:
        """A damaged manifest may be replaced only where the directory is evidently a store."""
        try:
            if self.has_manifest():
                self.read_manifest()
        except DamagedError:
            if not (self.directory / "runs").is_dir():
                raise UserError(f"{self._manifest} is not hdpbench's; choose another --out") from None

    def _move_to_replaced(self, path: Path) -> None:
        (replaced := self.directory / "replaced").mkdir(exist_ok=True)
        path.rename(Path(tempfile.mkdtemp(prefix=f"{path.name}-", dir=replaced)) / path.name)

    def _replace(self, target: Path, content: bytes) -> None:
        if target.is_dir():
            self._move_to_replaced(target)
        write_atomic(target, content, self._scratch)

    def get_run_directory(self, key: str) -> Path:
        return self.directory / "runs" / key

    def _get_checkpoint_path(self, key: str) -> Path:
        return self.directory / "checkpoints" / f"{key}.checkpoint"
