"""Hugging Face datasets, in memory."""

import pytest

import arrow_tfr as tfr


def test_a_dataset_is_written_in_its_own_order_with_its_label_names(framework, tmp_path):
    datasets = framework("datasets")
    label = datasets.ClassLabel(names=["no", "yes"])
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": label, "tags": datasets.List(label), "o": {"k": label}}
    )
    rows = [{"text": str(i), "label": i % 2, "tags": [1] * i, "o": {"k": -1}} for i in range(5)]
    data = datasets.Dataset.from_list(rows, features).shuffle(seed=0).select(range(3))
    for source in (data, data.to_iterable_dataset()):
        schema = tfr.write_table(source, tmp_path / "f").schema
        assert tfr.read_table(tmp_path / "f").to_pylist() == data.to_list()
        assert [field.labels for field in schema] == [
            None,
            ("no", "yes"),
            ("no", "yes"),
            {"k": ("no", "yes")},
        ]
    assert tfr.write_tfds(datasets.DatasetDict(train=data), tmp_path / "d").schema["label"].labels == (
        "no",
        "yes",
    )


def test_what_would_change_a_dataset_unseen_is_refused(framework, tmp_path):
    datasets = framework("datasets")
    a, b = (
        datasets.Dataset.from_dict({"l": [0]}, datasets.Features({"l": datasets.ClassLabel(names=names)}))
        for names in (["neg", "pos"], ["pos", "neg"])
    )
    with pytest.raises(tfr.SchemaError, match="label 0"):
        tfr.write_tfds(datasets.DatasetDict(train=a, test=b), tmp_path / "d")
    with pytest.raises(tfr.OptionError, match="transform"):
        tfr.write_table(a.with_transform(dict), tmp_path / "f")
