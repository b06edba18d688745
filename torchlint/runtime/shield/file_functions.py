"""Python's own file functions, sent to the overlay. pathlib, shutil, NumPy, pickle and logging all end in these."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import os
import pathlib
import stat
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torchlint.runtime.patching import Replacement, StandIn, replace_everywhere
from torchlint.runtime.shield.overlay import Overlay, disk

WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND

Redirect = Callable[[str, bool], str]
"""From a path, and whether to follow a last link, to where the call must go."""


class _Thread(threading.local):
    is_redirected = False


class FileFunctions:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay = overlay
        self._thread = _Thread()
        self._opened: dict[int, str] = {}

    @property
    def is_redirected(self) -> bool:
        """Whether this thread is inside one of these functions, and so under the overlay's care."""
        return self._thread.is_redirected

    def install(self) -> None:
        overlay = self._overlay

        def existing(path: str, follow: bool) -> str:
            return overlay.location(overlay.find(path, follow=follow))

        def changed(path: str, follow: bool) -> str:
            if not overlay.find(path, follow=follow).mode:
                return existing(path, follow)
            return overlay.writable(path, follow=follow)

        by_name: dict[str, Replacement] = {
            **dict.fromkeys(("stat", "access", "statvfs", "pathconf", "getxattr", "listxattr"), self._at(existing)),
            **dict.fromkeys(("lstat", "readlink"), self._at(existing, follow=False)),
            **dict.fromkeys(("chmod", "chown", "utime", "truncate", "chflags"), self._at(changed)),
            **dict.fromkeys(("setxattr", "removexattr"), self._at(changed)),
            **dict.fromkeys(("lchmod", "lchown", "lchflags"), self._at(changed, follow=False)),
            **dict.fromkeys(("mkdir", "mkfifo", "mknod"), self._at(lambda path, _: overlay.new(path))),
            **dict.fromkeys(("unlink", "remove", "rmdir"), self._remove),
            **dict.fromkeys(("rename", "replace"), self._rename),
            **dict.fromkeys(("getcwd", "getcwdb"), self._getcwd),
            "chdir": self._at(lambda path, _: overlay.working_directory(path)),
            "open": self._open_descriptor,
            "link": self._link,
            "symlink": self._symlink,
            "listdir": self._listdir,
            "scandir": self._scandir,
        }
        wrappers = {getattr(os, name): wrapper for name, wrapper in by_name.items() if hasattr(os, name)}
        wrappers[open] = self._open
        # Python 3.10's pathlib keeps the functions in a class.
        accessor = getattr(pathlib, "_NormalAccessor", type("Nothing", (), {}))
        for name, value in list(vars(accessor).items()):
            if callable(value) and value in wrappers:
                setattr(accessor, name, StandIn(value, wrappers[value]))
        replace_everywhere(wrappers)
        io.FileIO = StandIn(io.FileIO, self._open)  # type: ignore[assignment,misc]

    @contextlib.contextmanager
    def _redirecting(self, path: Any, other: Any = None) -> Iterator[None]:
        """Errors name the path that the script gave."""
        was_redirected, self._thread.is_redirected = self._thread.is_redirected, True
        try:
            yield
        except OSError as error:
            if error.filename is not None and not isinstance(path, int):
                error.filename = os.fspath(path)
                if other is not None:
                    error.filename2 = os.fspath(other)
            raise
        finally:
            self._thread.is_redirected = was_redirected

    def _path(self, path: Any, folder: int | None = None) -> str:
        if isinstance(path, int):
            return self._opened[path]
        text = os.fsdecode(path)
        if folder is not None and folder not in self._opened and not os.path.isabs(text):
            raise OSError(errno.EBADF, "torchlint does not know which folder this descriptor is", text)
        return text if folder is None else os.path.join(self._opened.get(folder, ""), text)

    def _at(self, locate: Redirect, *, follow: bool = True) -> Replacement:
        def call(original: Any, path: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> Any:
            if isinstance(path, int):
                return original(path, *args, **kwargs)
            with self._redirecting(path):
                located = locate(self._path(path, dir_fd), kwargs.get("follow_symlinks", follow))
                return original(_like(path, located), *args, **kwargs)

        return call

    def _open(self, original: Any, file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, int):
            return original(file, *args, **kwargs)
        if kwargs.get("opener") is None and len(args) < (7 if original is disk.open_file else 3):
            kwargs["opener"] = lambda path, flags: self._open_descriptor(disk.open, path, flags, 0o666)
        with self._redirecting(file):
            return original(file, *args, **kwargs)

    def _open_descriptor(
        self, original: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None
    ) -> int:
        with self._redirecting(path):
            known = self._path(path, dir_fd)
            if flags & os.O_NOFOLLOW and stat.S_ISLNK(self._overlay.find(known, follow=False).mode):
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), known)
            if not flags & WRITING:
                located = self._overlay.location(self._overlay.find(known))
            elif flags & os.O_EXCL and flags & os.O_CREAT:
                located = self._overlay.new(known)
            else:
                located = self._overlay.writable(known, keep=not flags & os.O_TRUNC)
            descriptor: int = original(located, flags, mode)
            if stat.S_ISDIR(os.fstat(descriptor).st_mode):
                self._opened[descriptor] = self._overlay.find(known).path or "/"
            else:
                self._opened.pop(descriptor, None)
            return descriptor

    def _remove(self, original: Any, path: Any, *, dir_fd: int | None = None) -> None:
        with self._redirecting(path):
            self._overlay.remove(self._path(path, dir_fd), is_folder=original is disk.rmdir)

    def _rename(
        self, _: Any, src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
    ) -> None:
        with self._redirecting(src, dst):
            self._overlay.rename(self._path(src, src_dir_fd), self._path(dst, dst_dir_fd))

    def _link(self, original: Any, src: Any, dst: Any, **kwargs: Any) -> None:
        with self._redirecting(src, dst):
            destination = self._overlay.new(self._path(dst, kwargs.get("dst_dir_fd")))
            original(self._overlay.writable(self._path(src, kwargs.get("src_dir_fd"))), destination)

    def _symlink(
        self, original: Any, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: int | None = None
    ) -> None:
        with self._redirecting(src, dst):
            original(src, self._overlay.new(self._path(dst, dir_fd)))

    def _getcwd(self, original: Any) -> Any:
        return _like(path := original(), self._overlay.as_known(os.fsdecode(path)))

    def _listdir(self, original: Any, path: Any = None) -> list[Any]:
        with self._scandir(disk.scandir, path) as entries:
            return [entry.name for entry in entries]

    def _scandir(self, original: Any, path: Any = None) -> Any:
        path = "." if path is None else path
        if isinstance(path, int) and path not in self._opened:
            return original(path)
        with self._redirecting(path):
            folder = self._overlay.find(self._path(path))
            absolute = not isinstance(path, int) and os.path.join(disk.getcwd(), os.fsdecode(path))
            if absolute and self._overlay.is_untouched(folder) and os.path.normpath(absolute) == folder.path:
                return original(path)
            given = "" if isinstance(path, int) else os.fspath(path)
            return _Listing([_Listed(given, folder.path, *found) for found in self._overlay.names(folder)])


def is_read_only(descriptor: int) -> bool:
    return not fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)


class _Listed:
    """An `os.DirEntry` of a folder that the script has changed."""

    def __init__(self, given: Any, folder: str, name: str, on_disk: os.DirEntry[str] | None) -> None:
        self.name = _like(given, name)
        self.path = os.path.join(given, self.name)
        self._known = f"{folder}/{name}"
        self._on_disk = None if on_disk is None or on_disk.is_symlink() else on_disk

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._known, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._known).st_ino

    def is_symlink(self) -> bool:
        return self._on_disk is None and os.path.islink(self._known)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if self._on_disk is not None:
            return self._on_disk.is_dir()
        return os.path.isdir(self._known) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if self._on_disk is not None:
            return self._on_disk.is_file()
        return os.path.isfile(self._known) and (follow_symlinks or not self.is_symlink())


class _Listing(contextlib.AbstractContextManager["_Listing"]):
    def __init__(self, entries: list[_Listed]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> _Listing:
        return self

    def __next__(self) -> _Listed:
        return next(self._entries)

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


def _like(model: Any, path: str) -> Any:
    return os.fsencode(path) if isinstance(os.fspath(model), bytes) else path
