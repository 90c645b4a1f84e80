import importlib.util

import pytest


@pytest.fixture(scope="session")
def framework(require):
    def load(name):
        require("frameworks", importlib.util.find_spec(name))
        return importlib.import_module(name)

    return load


@pytest.fixture(scope="session")
def tf(framework):
    return framework("tensorflow")


@pytest.fixture(scope="session")
def torch(framework):
    module = framework("torch")
    importlib.import_module("arrow_tfr.torch")
    return module


@pytest.fixture(scope="session")
def tfds(framework, tf):
    module = framework("tensorflow_datasets")
    assert framework("tensorflow_datasets.core.utils.gcs_utils")._is_gcs_disabled
    return module
