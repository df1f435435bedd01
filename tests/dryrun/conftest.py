import linecache

import pytest

import shapesafe as ss
from shapesafe.dryrun.model.isolation import child


@pytest.fixture
def report_of():
    """The report of a preflight, whether or not it raises."""

    def run(*args, **kwargs):
        try:
            return ss.preflight(*args, **kwargs)
        except ss.PreflightError as error:
            return error.report

    return run


@pytest.fixture
def only_finding(report_of):
    """The one finding of a preflight, which must be on a line that ends with `# here`."""

    def run(*args, **kwargs):
        report = report_of(*args, **kwargs)
        assert len(report.findings) == 1, report.problems()
        (finding,) = report.findings
        assert linecache.getline(finding.file, finding.line).rstrip().endswith("# here"), finding
        return finding

    return run


@pytest.fixture(params=["in a child", "in this process"])
def anywhere(request, monkeypatch):
    """Runs a test with each kind of isolation."""
    if request.param == "in this process":
        monkeypatch.setattr(child, "can_fork", lambda: False)
    elif not child.can_fork():
        pytest.skip("needs a fork")


@pytest.fixture
def unforked(monkeypatch):
    """For the many tests of verdicts, where a fork would double the time."""
    monkeypatch.setattr(child, "can_fork", lambda: False)
