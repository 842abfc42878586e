"""Saved fits: what comes back, and what is refused."""

import copy
import json
import random
from dataclasses import replace

import pandas as pd
import pytest

import sojourn as sj
from sojourn.results import saving

PERSON = {"age": [61.5], "sex": ["M"]}


@pytest.fixture(scope="module")
def fit():
    formulas = {"well->ill": "~ bs(age, df=4) + sex", "ill->dead": "~ poly(age, 2)"}
    model = sj.MultiState(sj.illness_death(recovery=True), formulas, exact_entry="dead")
    return model.fit(sj.demo_panel())


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    return tmp_path / "fit.json"


def occupancy(fit):
    return fit.predict("occupancy", times=[2], start="well", newdata=PERSON)


def rewrite(path, document):
    """Save a changed document with a checksum to match, so that the later checks are reached."""
    path.write_text(json.dumps(document | {"checksum": saving.body_checksum(document["fit"])}))


def test_a_loaded_fit_answers_as_the_first_did(fit, path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1, sort_keys=True))
    loaded = sj.load(path)
    assert (loaded.model, loaded.summary()) == (fit.model, fit.summary())
    pd.testing.assert_frame_equal(loaded.cov, fit.cov, check_exact=True)
    pd.testing.assert_frame_equal(occupancy(loaded), occupancy(fit))


def test_a_changed_digit_is_noticed(fit, path):
    digits = repr(float(fit.params.iloc[0]))
    path.write_text(path.read_text().replace(digits, digits.replace("-", "-1").replace(".", "1.")))
    with pytest.raises(sj.SojournError, match="changed since it was saved"):
        sj.load(path)


def test_a_newer_format(path):
    rewrite(path, json.loads(path.read_text()) | {"version": saving.VERSION + 1})
    with pytest.raises(sj.SojournError, match="Upgrade"):
        sj.load(path)


@pytest.mark.parametrize("content", [b"", b"[]", b"{}", b"\xff\xfe\0", b"[" * 10**5], ids=range(5))
def test_other_files(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(sj.SojournError):
        sj.load(tmp_path / "other")


@pytest.mark.parametrize("name", ["Popen", "read_panel", "Panel", "load", "__class__"])
def test_a_saved_file_can_name_only_a_model(path, name):
    rewrite(path, json.loads(path.read_text().replace("MultiState", name)))
    with pytest.raises(sj.SojournError, match="damaged"):
        sj.load(path)


def test_a_saved_file_runs_no_code(path):
    code = f"open('{path.parent / 'made'}', 'w')"
    rewrite(path, json.loads(path.read_text().replace("poly(age, 2)", code)))
    with pytest.raises(sj.SojournError):
        sj.load(path)
    assert not (path.parent / "made").exists()


def test_parts_of_different_sizes(path):
    fit = sj.load(path)
    replace(fit, estimate=replace(fit.estimate, root=fit.estimate.root[1:])).save(path)
    with pytest.raises(sj.SojournError, match="damaged"):
        sj.load(path)


def places(node):
    keys = node if isinstance(node, dict) else range(min(len(node), 3))
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def test_a_damaged_fit_is_refused_or_works(path):
    rng, whole, refused = random.Random(0), json.loads(path.read_text()), 0
    for _ in range(300):
        document = copy.deepcopy(whole)
        node, key = rng.choice(list(places(document["fit"])))
        if rng.random() < 0.25:
            del node[key]
        else:
            node[key] = rng.choice([None, "x", -1, 0, 10**30, 0.5, True, [], [[]], {}])
        rewrite(path, document)
        try:
            loaded = sj.load(path)
            loaded.summary()
            occupancy(loaded)
        except sj.SojournError:
            refused += 1
    assert refused > 200


def test_a_failed_write_leaves_nothing(fit, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(sj.SojournError, match="Cannot write"):
        fit.save(tmp_path / "folder")
    assert [entry.name for entry in tmp_path.iterdir()] == ["folder"]
