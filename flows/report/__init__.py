"""HTML reports, which open from disk without a network."""

from unsal.flows.report.run_report import write_report

__all__ = ["write_report"]
