"""Files of earlier releases, and bad ones."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import latently as lt
from latently.io.ltm import archive
from tests.io.saved_cases import CASES, FIXTURES, as_json


def assert_close(found, expected):
    if isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-9)
    else:
        assert found == expected


@pytest.mark.parametrize("name", CASES)
def test_files_of_version_1_answer_as_they_did(name):
    case, expected = CASES[name], json.loads((FIXTURES / f"{name}.json").read_text())
    found = as_json(case.answers(lt.load(FIXTURES / f"{name}.ltm", **case.supplied)))
    assert expected
    assert_close([found[question] for question in expected], list(expected.values()))


@pytest.fixture
def path(tmp_path):
    model = lt.GaussianMixture.from_params(weights=[0.25, 0.75], means=[0, 5], covariances=[1, 2])
    lt.save(model, tmp_path / "model.ltm")
    return tmp_path / "model.ltm"


def rewrite(path, change=lambda manifest: None, *, is_checked=False, **members):
    with zipfile.ZipFile(path) as old:
        content = {name: old.read(name) for name in old.namelist()}
    manifest = json.loads(content["model.json"])
    change(manifest)
    if not is_checked:  # as another program may write it
        manifest.pop("checksum", None)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name, part in (content | {"model.json": json.dumps(manifest)} | members).items():
            new.writestr(name, part)
    return path


def test_other_tools_can_read_and_repack_a_file(path):
    with np.load(path) as members:
        means = json.loads(members["model.json"])["model"]["attributes"]["means_"]
        assert members[means["array"]].tolist() == [[0], [5]]
    assert lt.load(rewrite(path, is_checked=True)).means_.tolist() == [[0], [5]]


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 13):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.ltm: The file is damaged or cut short"):
            lt.load(path)


def test_a_changed_byte_is_refused_or_harmless(path):
    whole, score, refusals = path.read_bytes(), lt.load(path).score([1.0, 4.0]), []
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :])
        try:
            assert lt.load(path).score([1.0, 4.0]) == score
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > len(whole) / 6
    assert all(refusal.startswith(str(path)) for refusal in refusals)


@pytest.mark.parametrize("spoilt", [b"{'descr': '<f8'(", b"{'descr': ',f8',"])
def test_a_changed_header_of_a_large_array_is_refused(spoilt, path):
    lt.save(lt.KMeans(init=np.ones((100, 100))), path)
    path.write_bytes(path.read_bytes().replace(b"{'descr': '<f8',", spoilt))
    with pytest.raises(ValueError, match="damaged"):
        lt.load(path)


def put(*keys, value):
    def change(manifest):
        for key in keys[:-1]:
            manifest = manifest[key]
        manifest[keys[-1]] = value

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (put("version", value=2), "version 2 .* newer .* Upgrade"),
        (put("format", value="other"), r"not a \.ltm file"),
        (put("model", "class", value="Transformer"), "class 'Transformer'.*upgrade"),
        (put("model", "class", value="io.files.save"), "class 'io.files.save'"),
        (put("model", "settings", "depth", value=1), "setting 'depth'.*upgrade"),
        (put("model", "settings", "init", value={"tensor": []}), "unknown kind 'tensor'"),
        (put("model", "attributes", "predict", value=1), "damaged.*no fitted attribute"),
        (put("model", "attributes", "weights_", value=[2, 2]), "damaged.*weights must be"),
        (put("model", "attributes", "means_", value={"array": "gone"}), "damaged.*lacks 'gone'"),
        (put("model", "columns", "frame", value="os"), "damaged.*no library of frames"),
        (put("model", "structure", value={}), "damaged.*lacks 'family'"),
        (put("model", "columns", "input", value={"range": [0, 10**12, 1]}), "too large"),
        (put("model", value=[]), "damaged.*holds no model"),
    ],
)
def test_a_manifest_that_is_newer_or_wrong(path, change, message):
    with pytest.raises(ValueError, match=message):
        lt.load(rewrite(path, change))


def test_an_edit_with_a_zip_tool_is_refused(path):
    whole = path.read_bytes()
    np.save(other := io.BytesIO(), np.array([0.5, 0.5]))
    stray = put("model", "attributes", "stray_", value=1)
    for edit in ({"change": stray}, {"arrays/0.npy": other.getvalue()}):
        path.write_bytes(whole)
        with pytest.raises(ValueError, match="damaged: it has been edited"):
            lt.load(rewrite(path, is_checked=True, **edit))
    with pytest.raises(ValueError, match="version 2"):
        lt.load(rewrite(path, put("version", value=2), is_checked=True))


def test_pickles_are_never_read(path):
    objects = io.BytesIO()
    np.save(objects, np.array([None]), allow_pickle=True)
    with pytest.raises(ValueError, match="not a plain array"):
        lt.load(rewrite(path, **{"arrays/0.npy": objects.getvalue()}))
    path.write_bytes(pickle.dumps(lt.KMeans()))
    with pytest.raises(ValueError, match=r"not a \.ltm file"):
        lt.load(path)


def test_an_array_that_claims_more_than_it_holds(path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
    np.lib.format.write_array_header_1_0(header, claim)
    with pytest.raises(ValueError, match="size that it claims"):
        lt.load(rewrite(path, **{"arrays/0.npy": header.getvalue()}))
    np.save(empty := io.BytesIO(), np.empty((10**12, 0)))
    with pytest.raises(lt.TooLargeError):
        lt.load(rewrite(path, **{"arrays/0.npy": empty.getvalue()}))


def test_a_file_that_swells_or_nests_without_end(path, monkeypatch):
    with pytest.raises(ValueError, match="damaged"):
        lt.load(rewrite(path, **{"model.json": "[" * 100_000}))
    monkeypatch.setattr(archive, "MOST_MANIFEST_BYTES", 10_000)
    with pytest.raises(lt.TooLargeError, match=r"model\.ltm: The file is too large"):
        lt.load(path)


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail(*_, **__):
        raise OSError("No space left on device")

    whole, model = path.read_bytes(), lt.load(path)
    monkeypatch.setattr(np.lib.format, "write_array_header_1_0", fail)
    with pytest.raises(OSError, match="No space"):
        lt.save(model, path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [whole]


def test_a_range_that_could_not_be_loaded_is_not_saved(path):
    whole = path.read_bytes()
    with pytest.raises(lt.TooLargeError, match="implies"):
        lt.save(lt.KMeans(init=[range(2**23 + 1)] * 2), path)
    assert path.read_bytes() == whole


def test_a_small_file_is_written_as_a_large_one_is(path, monkeypatch):
    whole = path.read_bytes()
    monkeypatch.setattr(archive, "_MOST_GATHERED", 0)
    lt.save(lt.load(path), path)
    assert path.read_bytes() == whole


@pytest.mark.parametrize("names", [range(200), range(1, 201), map(float, range(200))])
def test_many_columns_are_a_range_only_if_numbered_from_zero(names, path):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 200)), columns=list(names))
    lt.save(model := lt.PCA(2).fit(X), path)
    with np.load(path) as members:
        written = json.loads(members["model.json"])["model"]["columns"]["input"]
    assert (written == {"range": [0, 200, 1]}) == (repr(X.columns.tolist()[0]) == "0")
    loaded = lt.load(path)
    assert repr(loaded._schema.names) == repr(model._schema.names)
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))


def test_a_missing_file_is_not_called_damaged(tmp_path):
    with pytest.raises(FileNotFoundError):
        lt.load(tmp_path / "absent.ltm")


def test_the_model_comes_before_the_path(path):
    with pytest.raises(TypeError, match="model first"):
        lt.save(path, lt.load(path))


@pytest.mark.parametrize(
    "array",
    [
        np.arange(70_000.0).reshape(7, -1).T,
        np.arange(24).reshape(2, 3, 4)[:, ::2, ::-1],
        np.arange(3, dtype=">f4"),
        np.array(2.5),
        np.empty((0, 3)),
        np.array(["", "é"]),
        np.array(["2024-02-29", "NaT"], "M8[D]"),
    ],
    ids=["by column", "strided", "big-endian", "no axes", "empty", "text", "dates"],
)
def test_an_array_is_stored_as_numpy_would(array, tmp_path):
    lt.save(lt.KMeans(init=array), path := tmp_path / "model.ltm")
    np.save(expected := io.BytesIO(), array)
    with zipfile.ZipFile(path) as members:
        assert members.read("arrays/0.npy") == expected.getvalue()
    loaded = lt.load(path).init
    np.testing.assert_array_equal(loaded, array.astype(array.dtype.newbyteorder("=")), strict=True)
    assert loaded.flags.writeable


def test_a_setting_that_changed_after_the_fit_changes_no_answer(tmp_path):
    case = CASES["linear"]
    lt.save(model := case.fit().set_params(fit_intercept=False), tmp_path / "model.ltm")
    assert as_json(case.answers(lt.load(tmp_path / "model.ltm"))) == as_json(case.answers(model))
