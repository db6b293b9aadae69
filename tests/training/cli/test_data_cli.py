"""`mipl-data`, and the way from its bags through a trained model to `mipl-infer` on images."""

import csv
import re
import shlex
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mipl_export._internal import cli as export_cli
from mipl_runtime import read_bags
from mipl_runtime._internal.cli import infer as infer_cli
from mipl_training._internal.cli import data as data_cli
from mipl_training._internal.cli import train as train_cli

COMMANDS = {"data": data_cli, "train": train_cli, "export": export_cli, "infer": infer_cli}


@pytest.fixture
def mipl(tmp_path, monkeypatch, capsys):
    """Runs a command beside `tiles`, where each class has stripes of its own colour and direction."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MIPL_DATA", "data")
    monkeypatch.delenv("MIPL_MODEL", raising=False)
    y, x = np.indices((16, 16))
    random = np.random.default_rng(0)
    for channel, (name, phase) in enumerate({"red": x, "green": y, "blue": x + y}.items()):
        Path("tiles", name).mkdir(parents=True)
        for number in range(6):
            pixels = random.integers(0, 30, (16, 16, 3))
            pixels[..., channel] += 100 + 120 * (phase // 4 % 2)
            Image.fromarray(pixels.astype(np.uint8)).save(f"tiles/{name}/slide{number % 2}_{number}.png")

    def run(line, code=0):
        name, *arguments = shlex.split(line)
        monkeypatch.setattr(sys, "argv", [f"mipl-{name}", *arguments])
        with (
            warnings.catch_warnings(action="default", category=UserWarning),
            pytest.raises(SystemExit) as end,
        ):
            COMMANDS[name].main()
        streams = capsys.readouterr()
        assert end.value.code == code, streams.err
        return streams

    return run


def test_list_shows_what_is_at_hand(mipl):
    Path("data").mkdir()
    Path("data/FMNIST_MIPL.zip").touch()
    here = dict(line.split()[:2] for line in mipl("data list").out.splitlines()[1:])
    assert len(here) == 21
    assert [here[name] for name in ("digits", "fmnist-r2", "mnist-r2", "kather-row")] == [
        "ready",
        "archive",
        "no",
        "no",
    ]


def test_class_folders_give_labels_and_groups(mipl):
    said = mipl(
        r"data build tiles --generator row --set size=2 --exclude green/ --group-pattern 'slide(\d)'"
    ).err
    bags = read_bags("tiles-row.npz")
    assert "12 bags of 2 instances with 9 features, in 2 groups" in said
    assert "simulated" not in said
    assert (bags.ids[0], bags.class_names()) == ("blue/slide0_0.png", ("blue", "red"))
    assert bags.candidates.tolist() == [[True, False]] * 6 + [[False, True]] * 6
    assert bags.labels.tolist() == [0] * 6 + [1] * 6
    assert bags.groups.tolist() == list("000111000111")


def test_a_table_gives_candidates_without_labels(mipl):
    Path("sets.csv").write_text("image,candidates,group\nred/slide1_1,2;10,01\nblue/slide0_0.png,03,1\n")
    assert (
        "bags with no row, or no candidates: 'blue/slide0_2.png'"
        in mipl("data build tiles --labels sets.csv -o a.npz").err
    )
    bags = read_bags("a.npz")
    assert bags.ids.tolist() == ["red/slide1_1.png", "blue/slide0_0.png"]
    assert (bags.class_names(), bags.groups.tolist(), bags.labels) == (("03", "10", "2"), ["01", "1"], None)
    assert bags.candidates.tolist() == [[False, True, True], [True, False, False]]


def test_a_patients_images_become_one_bag(mipl):
    Path("sets.csv").write_text("Photo,Who,A,B\nred/slide1_1,p,x,y\nblue/slide0_0,q,y,y\nred/slide0_2,p,x,\n")
    options = "--labels sets.csv --label-column A --label-column B --group-column Who --bag-by group"
    mipl(f"data build tiles --generator row --set size=2 {options} -o a.npz")
    bags = read_bags("a.npz")
    assert [slide.id for slide in bags.slides_of(0)] == ["red/slide1_1.png", "red/slide0_2.png"]
    assert (bags.offsets.tolist(), len(bags.readings)) == ([0, 4, 6], 4)
    train_and_export(mipl, "a.npz", epochs=1)
    from_file = list(csv.DictReader(mipl("infer a.npz").out.splitlines()))
    from_images = {row["id"]: row for row in csv.DictReader(mipl(f"infer tiles {options}").out.splitlines())}
    assert len(from_images) == 17
    for row in from_file:
        assert float(from_images[row["id"]]["q_x"]) == pytest.approx(float(row["q_x"]), abs=1e-5)


def test_inspect_gives_the_warnings_that_led_up_to_an_error(mipl):
    np.savez("a.npz", instances=[[0], [1]], offsets=range(3), ids=[*"ab"])
    Path("sets.csv").write_text("id,label,who\na,x,p\nb,y,p\nc,y,q\n")
    said = mipl("data inspect a.npz --labels sets.csv --bag-by group", code=2).err.splitlines()
    assert ("match no bag: 'c'" in said[0], "--group-column" in said[1]) == (True, True)


def test_instances_become_bags_and_bags_get_new_candidates(mipl):
    np.savez("rows.npz", instances=np.arange(80)[:, None], labels=np.arange(80) % 4)
    said = mipl(
        "data build rows.npz --reserved 3 --set bags-per-class=10 --set min_size=2 --set max_size=2"
    ).err
    assert "30 bags of 2 instances" in said
    assert "2.00 candidates a bag, simulated (uniform)" in said
    mipl("data build rows-bags.npz --simulate confusion --false-labels 0.5 -o again.npz")
    first, again = read_bags("rows-bags.npz"), read_bags("again.npz")
    assert again.candidates.sum() == 45
    assert (again.instances == first.instances).all()
    assert (again.groups == first.groups).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "no such file or folder"),
        (".", "its only class folder is 'tiles'"),
        ("tiles --exclude pink", "no folder of images named 'pink'"),
        ("tiles --set size", "NAME=VALUE"),
        ("tiles --set size=4", "the kmeans generator has no setting 'size'"),
        ("tiles --generator row --device cpu", "--device does not apply to the row generator"),
        ("tiles --generator timm --jobs 2", "--jobs does not apply to the timm generator"),
        ("tiles --generator timm --set encoder=hf-hub:someone/network", "a name from timm"),
        ("tiles --reserved red", "--reserved does not apply"),
        ("tiles --false-labels 3", "from 0 to 2 with 3 classes"),
        ("tiles --group-pattern patient", "does not match blue/slide0_0.png"),
        ("tiles --group-pattern (red)|(blue)", "finds no text in blue/slide0_0.png"),
        ("tiles --group-pattern (", "not a regular expression"),
        ("tiles/red --simulate uniform", "needs true labels"),
        ("tiles -o bags.csv", "is named .npz"),
        ("tiles -o nowhere/bags.npz", "a folder that exists"),
        ("tiles/red/slide0_0.png", "give --reserved"),
    ],
)
def test_a_bad_request_is_one_line_and_writes_nothing(mipl, arguments, message):
    [line] = mipl(f"data build {arguments}", code=2).err.splitlines()
    assert message in line
    assert not list(Path().glob("*.npz"))


def test_a_misspelt_class_does_not_become_a_class_of_images(mipl):
    Path("sets.csv").write_text("image,candidates,label\nred/slide1_1,a;b,a\nblue/slide0_0,a;b,bb\n")
    assert "true label 'bb' is no bag's candidate" in mipl("data build tiles --labels sets.csv", code=2).err
    Path("tiles/green").rename("tiles/r ed")
    assert "class folders 'r ed' and 'red' differ only" in mipl("data build tiles", code=2).err


@pytest.mark.parametrize(
    ("shape", "labels", "message"),
    [
        ((3, 1), [0, 1, np.nan], "labels must hold whole numbers"),
        ((3, 1), ["0", "a", "A"], "labels 'A' and 'a' differ only"),
        ((2, 1), ["é".encode(), b"a"], "the labels are ['a', 'é']"),
        ((0, 2, 2), [], "no instance has the reserved label"),
    ],
)
def test_bad_labelled_instances_are_one_line(mipl, shape, labels, message):
    np.savez("rows.npz", instances=np.ones(shape), labels=labels)
    assert message in mipl("data build rows.npz --reserved 0", code=2).err


@pytest.mark.parametrize("subcommand", ["", "list", "inspect", "build"])
def test_the_example_in_the_help_works(mipl, subcommand):
    [example] = re.findall(r"(?s)Example.*?mipl-([^\n]*)", mipl(f"data {subcommand} --help").out)
    mipl(example)


def test_the_version_needs_no_subcommand(mipl, monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", {"promipl": "1.2.3"}.get)
    assert mipl("data --version").out == "promipl 1.2.3\n"


def test_the_link_to_a_runs_bags_is_not_written_through(mipl):
    Path("held-out.npz").write_text("kept")
    Path("bags.npz").symlink_to("held-out.npz")
    assert "is a link" in mipl("data build tiles -o bags.npz", code=2).err
    assert Path("held-out.npz").read_text() == "kept"


def train_and_export(mipl, data, epochs=25):
    mipl(f"train {data} --split all --epochs {epochs} --device cpu")
    mipl("export model.pt --no-tensorrt")


@pytest.mark.parametrize("generator", ["row --set size=4", "sbn", "kmeans", "sift --set patch_size=8"])
def test_images_are_classified_as_their_bags_are(mipl, generator):
    mipl(f"data build tiles --generator {generator} --false-labels 0.3 -o tiles.npz")
    train_and_export(mipl, "tiles.npz")
    from_folder = mipl("infer tiles")
    rows = list(csv.DictReader(from_folder.out.splitlines()))
    pairs = zip(rows, csv.DictReader(mipl("infer tiles.npz").out.splitlines()), strict=True)
    assert all(row.items() <= with_posterior.items() for row, with_posterior in pairs)
    Path("tiles/blue/a-cut.png").write_bytes(b"\x89PNG")
    _, cut, first, *_ = mipl("infer tiles --skip-bad").out.splitlines()
    assert (cut.startswith("blue/a-cut.png,,,"), first) == (True, from_folder.out.splitlines()[1] + ",")
    Path("tiles/blue/a-cut.png").unlink()
    accuracy = np.mean([row["id"].startswith(row["label"]) for row in rows])
    assert accuracy > 0.8
    assert "not scored: 18 of" in from_folder.err
    [alone] = csv.DictReader(mipl(f"infer tiles/{rows[7]['id']}").out.splitlines())
    assert (alone["id"], alone["label"]) == ("slide0_2.png", rows[7]["label"])
    for number, path in enumerate(sorted(Path("tiles").glob("*/*.png"))):
        pixels = np.asarray(Image.open(path).convert("RGB"))
        Image.fromarray(pixels ^ np.random.default_rng(number).integers(0, 4, pixels.shape, np.uint8)).save(
            path
        )
    fresh = mipl("infer tiles")
    accuracy = np.mean([row["id"].startswith(row["label"]) for row in csv.DictReader(fresh.out.splitlines())])
    assert f"accuracy {accuracy:.4f}" in fresh.err
    assert "on the 18 images in folders named after a class" in fresh.err


def test_bags_made_another_way_do_not_pass_silently(mipl):
    mipl("data build tiles --generator row -o eight.npz")
    mipl("data build tiles --generator row --set size=4 -o four.npz")
    bags = read_bags("eight.npz")
    np.savez(
        "plain.npz",
        instances=bags.instances,
        offsets=bags.offsets,
        candidates=bags.candidates,
        classes=bags.classes,
    )
    train_and_export(mipl, "eight.npz", epochs=1)
    assert "four.npz: these bags were made with generator size 4" in mipl("infer four.npz", code=2).err
    assert "these bags do not say how they were made" in mipl("infer plain.npz").err
    train_and_export(mipl, "plain.npz", epochs=1)
    assert "tiles: the model takes bag files only" in mipl("infer tiles", code=2).err
