"""What a model remembers of its training bags, and what it does about other bags because of that."""

import io
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas
import pytest
from numpy.testing import assert_allclose

from mipl_export._internal.export import convert
from mipl_runtime import Bags, Classifier, InputError, read_bags
from mipl_runtime._internal.bags import merge_groups
from mipl_runtime._internal.bags.disk_rows import FileRows
from mipl_runtime._internal.diagnostics import with_aliases
from mipl_runtime._internal.imaging import Row
from mipl_training._internal.fitting import finished_checkpoint
from tests.support import accuracy, make_bags, write_cohort

TRAINING, OTHERS = make_bags(), make_bags(12, seed=4)
COLUMNS = ("Area", "b", "c", "d", "e", "f")


@pytest.fixture
def finish(exported, command):
    def finish(training=TRAINING, path="model.onnx", name="six-feature", **fields):
        checkpoint = finished_checkpoint(exported(name)[0].model, replace(training, **fields))
        model = convert(checkpoint)
        Path(path).write_bytes((model.without_graph() if path.endswith("mipl") else model).to_bytes())
        return checkpoint

    return finish


def results(finished):
    assert finished.code == 0, finished.err
    return pandas.read_csv(io.StringIO(finished.out))


def write_table(bags, columns=COLUMNS, order=slice(None)):
    table = pandas.DataFrame(bags.instances, columns=columns).iloc[:, order]
    table.assign(bag=bags.ids.repeat(np.diff(bags.offsets))).to_csv("table.csv", index=False)


@pytest.mark.parametrize("path", ["model.onnx", "model.mipl"])
def test_training_bags_and_their_patients_are_predicted_but_not_scored(finish, command, path):
    checkpoint = finish(path=path)
    assert b"bag-0" not in Path(path).read_bytes()
    replace(TRAINING, groups=np.arange(160).astype(str)).save("training.npz")
    finished = command("mipl-infer", "training.npz", "--model", path)
    assert results(finished).trained_on.tolist() == [True] * 160
    assert ("not scored: 160 of the 160" in finished.err, "accuracy" in finished.err) == (True, False)

    OTHERS.save("others.npz")
    assert "None of these bags was used to train" in command("mipl-infer", "others.npz", "--model", path).err
    seen = TRAINING.select([5])
    Bags.from_arrays(
        np.r_[seen.instances[::-1], OTHERS.instances],
        np.r_[0, len(seen.instances) + OTHERS.offsets],
        labels=np.r_[seen.labels, OTHERS.labels],
        classes=OTHERS.classes,
        groups=list("aaabcdefghijk"),
    ).save("mixed.npz")
    said = command("mipl-infer", "mixed.npz", "--model", path).err
    assert "1 of the 13 bags, which the model was trained on, and 2 more of the same patients" in said
    assert f"accuracy {accuracy(checkpoint, OTHERS.select(range(2, 12))):.4f} on the 10 bags" in said


def test_an_ensemble_scores_no_bag_that_any_member_was_trained_on(finish, command):
    finish(TRAINING.select(range(60)), "one.onnx")
    finish(TRAINING.select(range(40, 100)), "two.onnx", "class-wise")
    TRAINING.save("bags.npz")
    finished = command("mipl-infer", "bags.npz", "--model", "one.onnx", "--model", "two.onnx")
    assert results(finished).trained_on.tolist() == [True] * 100 + [False] * 60


def test_calibration_bags_and_an_initial_models_count_as_training_bags(finish):
    first, second = finish(TRAINING.select(range(20))), finish(TRAINING.select(range(20, 40)))
    known = second.also_trained_on(TRAINING.select([50]), first.trained_on, None).trained_on
    assert np.flatnonzero(known.find(TRAINING)).tolist() == [*range(40), 50]


@pytest.mark.parametrize("released", [False, True])
def test_columns_are_matched_by_name_in_the_command_and_in_python(finish, command, released):
    checkpoint = finish(**{"extractor": "columns area, b, c, d, e, f"} if released else {"columns": COLUMNS})
    if released:
        Path("model.onnx").write_bytes(convert(checkpoint := replace(checkpoint, texts={})).to_bytes())
    expected = checkpoint.predict(OTHERS.instances, OTHERS.offsets).probabilities
    write_table(OTHERS, order=[3, 0, 5, 1, 2, 4])
    rows = results(command("mipl-infer", "table.csv", "--bag-column", "bag"))
    assert_allclose(rows.filter(regex="^p_"), expected, atol=1e-5)
    for model in (pickle.loads(pickle.dumps(Classifier.load("model.onnx"))), checkpoint):
        bags = read_bags("table.csv", bag_column="bag").with_classes(
            pickle.loads(pickle.dumps(model.classes))
        )
        assert_allclose(model.predict(bags.instances, bags.offsets).probabilities, expected, atol=1e-5)

    write_table(OTHERS, ("size", *COLUMNS[1:]))
    assert "--alias size=" in command("mipl-infer", "table.csv", "--bag-column", "bag").refusal()
    rows = results(command("mipl-infer", "table.csv", "--bag-column", "bag", "--alias", "size=area"))
    assert_allclose(rows.filter(regex="^p_"), expected, atol=1e-5)


def test_an_outlier_is_refused_by_its_bag_and_its_column(finish, command):
    checkpoint, bags = finish(columns=COLUMNS), make_bags(12, seed=4)
    bags.instances[bags.offsets[7] + 1, 0] = -9999
    cause = "has -9999 in instance 1, column 'Area'"
    for model in (checkpoint, Classifier.load("model.onnx")):
        with pytest.raises(InputError, match=f"bag 7 {cause}"):
            model.predict(bags.instances, bags.offsets)
    write_table(bags)
    infer = ("mipl-infer", "table.csv", "--bag-column", "bag")
    assert f"table.csv: bag 'bag-007' {cause}" in command(*infer).refusal()
    errors = results(command(*infer, "--skip-bad")).error.dropna()
    assert (errors.index.tolist(), errors[7].startswith(cause)) == ([7], True)


def test_features_of_another_extractor_or_scale_are_refused_until_declared_the_same(finish, command):
    checkpoint = finish(extractor="uni_v1", tile_microns=128.0)
    write_cohort(OTHERS, Path("cohort"), extractor="resnet50")
    assert "give --alias resnet50=uni_v1" in command("mipl-infer", "cohort").refusal()
    assert command("mipl-infer", "cohort", "--alias", "resnet50=uni_v1").code == 0
    replace(OTHERS, extractor="UNI-v1-0a1b2c3d", tile_microns=112.0).with_classes(checkpoint.classes)
    coarse = replace(OTHERS, extractor="resnet50", tile_microns=256.1234)
    with pytest.raises(InputError, match=r"give --alias 256\.1um=128um"):
        with_aliases(coarse, ["resnet50=uni_v1"]).with_classes(checkpoint.classes)
    with_aliases(coarse, ["resnet50=uni_v1", "256.1um=128um"]).with_classes(checkpoint.classes)


def test_a_model_of_patients_makes_one_bag_of_each_patients_slides_or_refuses(finish, command):
    checkpoint = finish(bag_by="group")
    slides = replace(OTHERS, labels=None, groups=np.repeat(list("abcd"), 3))
    patients = merge_groups(slides)
    expected = checkpoint.predict(patients.instances, patients.offsets).probabilities
    for bags in (slides, patients):
        bags.save("bags.npz")
        assert_allclose(results(command("mipl-infer", "bags.npz")).filter(regex="^p_"), expected, atol=1e-5)
        assert read_bags("bags.npz").with_classes(checkpoint.classes).ids.tolist() == list("abcd")
    OTHERS.save("bags.npz")
    assert "--group-column" in command("mipl-infer", "bags.npz").refusal()
    assert len(results(command("mipl-infer", "bags.npz", "--bag-by", "slide"))) == 12


def test_columns_that_training_left_out_of_feature_files_are_left_out_again(finish, command):
    checkpoint = finish(excluded=("1", "2"))
    expected = checkpoint.predict(OTHERS.instances, OTHERS.offsets).probabilities
    wide = np.c_[np.full((len(OTHERS.instances), 2), 7e4, np.float32), OTHERS.instances]
    for instances in (wide, OTHERS.instances):
        write_cohort(replace(OTHERS, instances=instances), Path("cohort"))
        assert_allclose(results(command("mipl-infer", "cohort")).filter(regex="^p_"), expected, atol=1e-5)


def test_a_report_with_no_labels_still_counts_the_training_bags(finish, command):
    finish()
    replace(TRAINING, labels=None, candidates=None).select(range(5)).save("bags.npz")
    assert command("mipl-infer", "bags.npz", "--report", "site.html").code == 0
    assert "5 of the 5 bags, which the model was trained on" in Path("site.html").read_text()


@pytest.mark.parametrize(
    ("of_model", "of_bags", "alias"),
    [(Row().to_json(), None, "unknown=row"), (None, Row().to_json(), "row=unknown")],
    ids=["the bags do not say", "the model does not say"],
)
def test_bags_of_an_unconfirmed_generator_are_refused_if_they_look_otherwise(
    finish, command, of_model, of_bags, alias
):
    finish(generator=of_model)
    replace(OTHERS, generator=of_bags).save("alike.npz")
    alike = command("mipl-infer", "alike.npz")
    assert (len(results(alike)), "do not say how they were made" in alike.err) == (12, True)
    replace(OTHERS, generator=of_bags, instances=OTHERS.instances * np.float32(3)).save("other.npz")
    assert f"--alias {alias} declares" in command("mipl-infer", "other.npz", "-o", "other.csv").refusal()
    assert not Path("other.csv").exists()
    Bags.from_arrays(OTHERS.instances[:4] * 3, [0, 4], generator=of_bags).save("one.npz")
    assert results(command("mipl-infer", "one.npz")).unfamiliar.tolist() == [True]
    declared = command("mipl-infer", "other.npz", "--alias", alias)
    assert (results(declared).unfamiliar.all(), "do not say" in declared.err) == (True, False)


def test_feature_files_are_read_once_for_all_models_and_their_fingerprints(finish, command, monkeypatch):
    finish(TRAINING.select(range(60)), "one.onnx")
    finish(TRAINING.select(range(60, 120)), "two.onnx")
    cohort = TRAINING.select(range(110, 130))
    write_cohort(cohort, Path("cohort"))
    pandas.DataFrame({"id": cohort.ids, "label": cohort.classes[cohort.labels]}).to_csv(
        "sheet.csv", index=False
    )
    read, whole = [], FileRows.__array__
    monkeypatch.setattr(FileRows, "__array__", lambda rows, *_, **__: read.append(len(rows)) or whole(rows))
    finished = command(
        "mipl-infer", "cohort", "--labels", "sheet.csv", "--model", "one.onnx", "--model", "two.onnx"
    )
    assert results(finished).trained_on.tolist() == [True] * 10 + [False] * 10
    assert sum(read) == len(cohort.instances)
