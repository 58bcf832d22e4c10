"""The default models are good on real data that played no part in their training."""

import numpy as np
import pandas
import pytest
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import mptrain
from tools.benchmarks import tables, trees
from tools.benchmarks.table_cases import all_cases, write_split

pytestmark = pytest.mark.slow

TREES = {
    "classify": (ensemble.HistGradientBoostingClassifier, ensemble.RandomForestClassifier),
    "regress": (ensemble.HistGradientBoostingRegressor, ensemble.RandomForestRegressor),
}


@threadpool_limits.wrap(1)  # OpenMP's threads spin, and other tests run beside these.
def loss_of_trees(kind, train, test, target):
    frame = pandas.concat([train, test], ignore_index=True).drop(columns=target)
    features = pandas.get_dummies(trees.features_of(frame, []))
    fitted = kind(random_state=0).fit(features[: len(train)], train[target])
    if not hasattr(fitted, "classes_"):
        return tables.test_loss(fitted.predict(features[len(train) :]), test[target], None)
    chances = fitted.predict_proba(features[len(train) :]).clip(1e-3)
    return tables.test_loss(chances, test[target], list(map(str, fitted.classes_)))


@pytest.mark.parametrize(
    ("name", "target", "task"),
    [
        ("tables14/concrete", "compressive_strength", "regress"),
        ("tables14/hpc_data", "class", "classify"),
        ("tables14/phoneme", "oral", "classify"),
        ("tables17/credit_g", "class", "classify"),
        ("tables17/insurance", "charges", "regress"),
        ("tables17/vehicle", "Class", "classify"),
    ],
)
def test_a_table_model_is_level_with_scikit_learns_trees(real_data, tmp_path, name, target, task):
    [case] = [own for own in all_cases(real_data) if f"{own.group}/{own.name}" == name]
    paths = write_split(case, 0, tmp_path)
    train, test = map(pandas.read_csv, paths)
    mptrain.train(data=paths[0], target=target, out=tmp_path / "run", workers=1, quiet=True)
    model = mptrain.load(tmp_path / "run", workers=1)
    classes = list(map(str, model.classes)) if task == "classify" else None
    loss = tables.test_loss(model.predict(paths[1]), test[target], classes)
    best = min(loss_of_trees(kind, train, test, target) for kind in TREES[task])
    assert loss <= 1.05 * best


def some_photos(source, folder, count):
    """A folder of links to `count` photos of each class, drawn at random."""
    random = np.random.default_rng(0)
    for label in sorted(source.iterdir()):
        (folder / label.name).mkdir(parents=True)
        for photo in random.choice(sorted(label.iterdir()), count, replace=False):
            (folder / label.name / photo.name).symlink_to(photo.absolute())
    return folder


def test_an_image_classifier_on_part_of_cifar_10(real_data, tmp_path):
    train = some_photos(real_data / "cifar10/train", tmp_path / "train", 300)
    test = some_photos(real_data / "cifar10/test", tmp_path / "test", 100)
    result = mptrain.train(data=train, test=test, out=tmp_path / "run", workers=1, quiet=True)
    assert result["test_error"] <= 0.40  # It reaches 0.364.
