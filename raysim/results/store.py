"""Files in a folder, each written whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pyarrow import fs


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute().as_posix()
        self._files = fs.LocalFileSystem()

    def exists(self, name: str) -> bool:
        return self._files.get_file_info(self._path(name)).is_file

    def list(self, folder: str) -> list[str]:
        found = self._files.get_file_info(fs.FileSelector(self._path(folder), allow_not_found=True))
        return [f"{folder}/{file.base_name}" for file in found]

    def open(self, name: str) -> IO[bytes]:
        return self._files.open_input_file(self._path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    @contextmanager
    def replacing(self, name: str) -> Iterator[IO[bytes]]:
        """A file that takes its name only once it is wholly on disk."""
        path, partial = self._path(name), f"{name}.partial"
        self._files.create_dir(path.rpartition("/")[0])
        try:
            with self._files.open_output_stream(self._path(partial), compression=None) as file:
                yield file
            with Path(self._path(partial)).open("ab") as written:
                os.fsync(written.fileno())  # pyarrow does not, and a power cut could leave the file empty
            self._files.move(self._path(partial), path)
        finally:
            self.delete(partial)

    def write(self, name: str, content: bytes) -> None:
        with self.replacing(name) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._files.delete_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"
