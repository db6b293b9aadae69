"""A study's folder, which lists what it holds so that only our own files of the same study are ever replaced."""

import json
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from mipl_runtime._internal.base import InputError, file_sha256, make_folder, write_file
from mipl_training._internal.runs import write_json

_CONTENTS = ".study.json"

Content = bytes | Callable[[Path], None]  # a file's, or what writes it


class StudyFolder:
    """`runs` identify what this command evaluates, and `names` are the files that it is known to write.

    A study may grow by more methods, data sets or splits. One that lacks a run of the folder's is another study.
    """

    def __init__(self, path: Path, runs: Collection[str], names: Iterable[str]) -> None:
        self.path = path
        self._runs: list[str] = []
        self._files: dict[str, str | None] = {}  # each one's hash, or None while it is being written
        if (path / _CONTENTS).exists():
            try:
                listed = json.loads((path / _CONTENTS).read_bytes())
                self._runs, self._files = list(listed["runs"]), dict(listed["files"])
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{path / _CONTENTS}: is damaged: give another --out") from None
        if not set(self._runs) <= set(runs):
            raise InputError(
                f"{path}: holds another study, whose results would be lost: its bags, folds or settings differ, "
                "or it has a method that this command lacks: give another --out, or remove the folder"
            )
        self._check(names)

    def write(self, files: Mapping[str, Content], runs: Iterable[str]) -> None:
        """Make the folder hold these `files` of these finished `runs`, and none of its earlier ones."""
        self._check(files)
        for name in self._files.keys() - files.keys():
            if self._is_ours(name):
                (self.path / name).unlink()
                with suppress(OSError):
                    (self.path / name).parent.rmdir()
        self._runs, self._files = sorted(runs), dict.fromkeys(files)
        self._save()
        for name, content in files.items():
            path = self.path / name
            make_folder(path.parent)
            if isinstance(content, bytes):
                write_file(path, content)
            else:
                content(path)
            self._files[name] = file_sha256(path)
        self._save()

    def _check(self, names: Iterable[str]) -> None:
        for name in names:
            if os.path.lexists(self.path / name) and not self._is_ours(name):
                cause = (
                    "has changed since mipl-eval wrote it" if name in self._files else "is not of this study"
                )
                raise InputError(
                    f"{self.path / name}: {cause}, and would be lost: move it, or give another --out"
                )

    def _is_ours(self, name: str) -> bool:
        path = self.path / name
        if name not in self._files or path.is_symlink() or not path.is_file():
            return False
        inside = path.resolve().is_relative_to(self.path.resolve())
        return inside and self._files[name] in (None, file_sha256(path))

    def _save(self) -> None:
        write_json(self.path / _CONTENTS, {"runs": self._runs, "files": self._files})
