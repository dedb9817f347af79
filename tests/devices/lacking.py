"""A pytest plug-in for the device suite: a test that lacks a package is listed as not run, and stops no other."""

import pytest

# The dependencies that a machine with only a framework and transformers may lack.
OPTIONAL = {"charset_normalizer", "jieba", "jinja2", "ml_dtypes", "nltk", "openpyxl", "rouge_score", "sentencepiece"}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    error = call.excinfo and call.excinfo.value
    if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL:
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], f"not run: {item.name} needs {error.name}")
    return report
