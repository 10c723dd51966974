import bz2
import gzip
import io
import os
import stat
import tempfile

import pytest

import jsparse as js
from tests.formats import assert_equal, dense

A = js.asarray(dense())
posix = pytest.mark.skipif(os.name != "posix", reason="POSIX permissions and links")


@pytest.mark.parametrize(
    "name, start",
    [
        ("a.npz", b"PK"),
        ("a.b.NPZ", b"PK"),
        ("a.Mtx", b"%%MatrixMarket"),
        ("a.tns", b"# extended"),
        ("a.mtx.GZ", b"\x1f\x8b"),
        ("a.tns.bz2", b"BZh"),
        ("a.npz.gz", b"\x1f\x8b"),
        ("a.npz.bz2", b"BZh"),
    ],
)
def test_the_name_decides(tmp_path, name, start):
    path = tmp_path / name
    js.save(str(path), A)
    assert os.listdir(tmp_path) == [name] and path.read_bytes().startswith(start)
    assert_equal(js.load(path), dense())
    with path.open("wb") as file:
        js.save(file, A)
    with path.open("rb") as file:
        assert_equal(js.load(file), dense())
        assert not file.closed and path.read_bytes().startswith(start)


@pytest.mark.parametrize("module, name", [(gzip, "a.mtx.gz"), (bz2, "a.mtx.bz2")])
def test_a_file_that_compresses_itself(tmp_path, module, name):
    with module.open(tmp_path / name, "wt") as file:
        js.save(file, A)
    assert module.decompress((tmp_path / name).read_bytes()).startswith(b"%%")
    with module.open(tmp_path / name) as file:
        assert_equal(js.load(file), dense())


@pytest.mark.parametrize("cls", [io.BytesIO, io.StringIO])
def test_files_without_a_name(cls):
    js.save(file := cls(), A)
    assert_equal(js.load(cls(file.getvalue())), dense())


@pytest.mark.parametrize("mode, suffix", [("w+", ".tns"), ("a+b", ".npz")])
def test_wrapped_and_appending_files(mode, suffix):
    with tempfile.NamedTemporaryFile(mode, suffix=suffix) as file:
        js.save(file, A)
        file.seek(0)
        assert_equal(js.load(file), dense())


def test_mistakes(tmp_path):
    (tmp_path / "edges.txt").write_text("1 2\n2 3\n3 1\n")
    with js.on_error("nan"):
        spoiled = js.asarray(dense(), capacity=2)
    for call, cause in [
        (lambda: js.load(tmp_path / "edges.txt"), "extension="),
        (lambda: js.load(tmp_path / "edges.txt", extension="csv"), "unknown"),
        (lambda: js.save(tmp_path / "a.csv", A), "does not say what to write"),
        (lambda: js.save(A, tmp_path / "a.npz"), "then the array"),
        (lambda: js.save(tmp_path / "a.mtx", dense()), "js.asarray"),
        (lambda: js.save(tmp_path / "a.npz", spoiled), "not valid"),
        (lambda: js.save(io.StringIO(), A, extension=".npz"), "'wb'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(FileNotFoundError, match="a.npz"):
        js.save(tmp_path / "missing" / "a.npz", A)
    assert os.listdir(tmp_path) == ["edges.txt"]


@pytest.mark.parametrize("name", ["a.npz", "a.mtx.gz", "a.tns"])
def test_a_failure_leaves_the_old_file(tmp_path, monkeypatch, name):
    def full_disk(_):
        raise OSError("No space left on device")

    js.save(tmp_path / name, A)
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        js.save(tmp_path / name, js.eye(2))
    assert os.listdir(tmp_path) == [name]
    assert_equal(js.load(tmp_path / name), dense())


@posix
def test_permissions_and_links_are_kept(tmp_path):
    path, plain, link = (tmp_path / name for name in ("a.npz", "plain", "link.npz"))
    plain.touch()
    js.save(path, js.eye(2))
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    js.save(link, A)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert_equal(js.load(path), dense())
