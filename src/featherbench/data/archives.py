"""Unpacking a zip or tar. Only plain files and folders are made, and only inside the target."""

import atexit
import lzma
import os
import re
import shutil
import sys
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO

from featherbench.core.errors import FeatherbenchError
from featherbench.core.files import working_folder
from featherbench.core.terminal import progress

MAX_UNPACKED_GIB = 200
MAX_MEMBERS = 5_000_000

_ZIP_SUFFIXES = (".zip",)
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError)
_MOST_PADDING_BYTES = 2**24
_BY_HAND = "unpack it yourself and give the folder"
_MIB = 2**20
_UTF8_FLAG = 0x800
_WESTERN = re.compile(r"[\0-\x7fÀ-ÿ¡¿£°±²µªº½¼]*")

# The folder of each archive that this process has unpacked, by its path, size and times.
_UNPACKED: dict[tuple[object, ...], Path] = {}


@dataclass(frozen=True)
class _Member:
    """A file, or a folder when ``open`` is None."""

    name: str
    size_bytes: int
    open: Callable[[], IO[bytes] | None] | None


def unpacked(path: Path, scratch: Path | None = None) -> Path:
    """Return a folder with an archive's files, which lasts until the process ends.

    An archive is unpacked only once, in ``scratch`` or else among the temporary files. Any other
    path is returned as it is.
    """
    if not is_archive(path):
        return path
    stat = path.stat()
    key = path.resolve(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    if key not in _UNPACKED or not _UNPACKED[key].is_dir():
        beside = (scratch or Path(tempfile.gettempdir())).absolute() / "unpacked"
        with ExitStack() as stack:
            # Messages then name the user's archive.
            folder = stack.enter_context(working_folder(beside, 0o700)) / path.name
            folder.mkdir()
            unpack(path, folder)
            atexit.register(stack.pop_all().close)
        _UNPACKED[key] = folder
    return _UNPACKED[key]


def is_unpacked(path: Path) -> bool:
    """Say whether a path lies in a folder from ``unpacked``, and so will not last."""
    return any(path.resolve().is_relative_to(folder.resolve()) for folder in _UNPACKED.values())


def is_archive(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() in (".xlsx", ".ods"):  # These are zips too.
        return False
    named = path.name.lower().endswith(_ZIP_SUFFIXES + _TAR_SUFFIXES)
    return named or zipfile.is_zipfile(path) or _is_tar(path)


def _is_tar(path: Path) -> bool:
    try:
        return tarfile.is_tarfile(path)
    except _DAMAGE:
        return False


def unpack(archive: Path, folder: Path) -> None:
    """Check every member's name and size, and only then write them under ``folder``."""
    try:
        with _members(archive) as found:
            members = _checked(archive, found, folder)
            with progress(f"Unpacking {archive.name}", len(members)) as advance:
                for member, target in members:
                    _write(member, target)
                    advance(1)
    except UnicodeDecodeError:
        raise FeatherbenchError(
            f"The names in {archive} are not UTF-8, and it does not say which code page they are "
            f"in: {_BY_HAND}."
        ) from None
    except FileExistsError as error:
        raise FeatherbenchError(
            f'{archive} holds "{Path(error.filename).relative_to(folder).as_posix()}" twice. '
            "Pack the images again, with a name of its own for each."
        ) from None
    # zipfile raises RuntimeError for a password, or a compression method that it lacks.
    except (*_DAMAGE, RuntimeError) as error:
        raise FeatherbenchError(
            f"Cannot unpack {archive}: {error}. Get a whole copy of it, or {_BY_HAND}."
        ) from None


def _require_space(folder: Path, size_bytes: int, purpose: str) -> None:
    free_bytes = shutil.disk_usage(folder).free
    if size_bytes > free_bytes:
        raise FeatherbenchError(
            f"{purpose} needs {size_bytes / _MIB:,.0f} MiB, and the disk of {folder} has "
            f"{free_bytes / _MIB:,.0f} MiB free. Free some space, or use another disk."
        )


def require_file(folder: Path, size_bytes: int, purpose: str) -> None:
    """Refuse a file for which the disk has no room, or that is over the system's limit."""
    _require_space(folder, size_bytes, purpose)
    if sys.platform != "win32":
        import resource

        limit_bytes, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if limit_bytes != resource.RLIM_INFINITY and size_bytes > limit_bytes:
            raise FeatherbenchError(
                f"{purpose} is a file of {size_bytes:,} bytes, which is too large for the "
                f"file-size limit of {limit_bytes:,}. Raise `ulimit -f`, or lower image_size."
            )


@contextmanager
def _members(archive: Path) -> Iterator[Iterator[_Member]]:
    if _is_tar(archive) or archive.name.lower().endswith(_TAR_SUFFIXES):
        with tarfile.open(archive) as tar:
            yield _tar_members(archive, tar)
    else:
        with zipfile.ZipFile(archive) as file:
            yield (
                _Member(
                    _zip_name(info),
                    info.file_size,
                    None if info.filename.endswith(("/", "\\")) else partial(file.open, info),
                )
                for info in file.infolist()
            )


def _zip_name(info: zipfile.ZipInfo) -> str:
    """Return a member's name. ``zipfile`` reads one that is not marked as UTF-8 in cp437."""
    if info.flag_bits & _UTF8_FLAG or info.filename != info.orig_filename.replace(os.sep, "/"):
        return info.filename  # The second is Python 3.12's reading of a Unicode extra field.
    if _WESTERN.fullmatch(info.filename):
        return info.filename
    # macOS and Linux write UTF-8 without marking it, and that gives box-drawing signs in cp437.
    return info.filename.encode("cp437").decode()


def _tar_members(archive: Path, tar: tarfile.TarFile) -> Iterator[_Member]:
    for info in tar:
        if info.isdir():
            yield _Member(info.name, 0, None)
            continue
        # A link to another member becomes a copy of it. Nothing is ever read from outside.
        try:
            content = tar.extractfile(info)
        except (KeyError, RecursionError):
            content = None
        if content is None:
            raise FeatherbenchError(
                f'{archive}: "{info.name}" is neither a file nor a link to one in the archive. '
                "Pack the files themselves, as `tar --dereference` does."
            )
        size_bytes = info.size if info.isfile() else content.seek(0, 2)
        yield _Member(info.name, size_bytes, partial(tar.extractfile, info))
    # tarfile takes a cut or garbled header for the end, and stops short of gzip's checksum.
    tar.fileobj.seek(tar.offset)
    padding = tar.fileobj.read(_MOST_PADDING_BYTES)
    if not padding.startswith(bytes(tarfile.BLOCKSIZE)):
        raise tarfile.ReadError("it is cut short or damaged")


def _checked(archive: Path, found: Iterator[_Member], folder: Path) -> list[tuple[_Member, Path]]:
    members: list[tuple[_Member, Path]] = []
    total_bytes = 0
    for member in found:
        # Windows' rules are the stricter: both slashes divide, and a drive is an anchor.
        name = PureWindowsPath(member.name)
        target = folder.joinpath(*name.parts)
        if name.anchor or ".." in name.parts or not target.is_relative_to(folder):
            raise FeatherbenchError(
                f'{archive}: "{member.name}" would be written outside the archive\'s folder. '
                "Pack the images again, with relative paths."
            )
        members.append((member, target))
        total_bytes += member.size_bytes
        if total_bytes > MAX_UNPACKED_GIB * 2**30 or len(members) > MAX_MEMBERS:
            raise FeatherbenchError(
                f"{archive} unpacks to more than the limit of {MAX_UNPACKED_GIB} GiB or "
                f"{MAX_MEMBERS:,} files. If you trust it, {_BY_HAND}."
            )
        _require_space(folder, total_bytes, f"Unpacking {archive.name}")
    return members


def _write(member: _Member, target: Path) -> None:
    content = member.open() if member.open else None
    if content is None:
        target.mkdir(parents=True, exist_ok=True)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    # "x" refuses a name that comes twice, where one image would silently replace another.
    with content, target.open("xb") as file:
        shutil.copyfileobj(content, file)
