import importlib.util

import pytest


@pytest.fixture(scope="session")
def tf(require):
    require("tensorflow", importlib.util.find_spec("tensorflow"))
    return importlib.import_module("tensorflow")
