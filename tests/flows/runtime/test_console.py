import subprocess
import sys

import pytest

from unsal.flows.runtime import console


def test_a_message_is_printed_once_and_verbatim(capsys):
    message = "[bold]100%s {x} :smile: <b> " + "x" * 200
    console.configure_logging()
    console.logger.info(message)
    assert capsys.readouterr() == ("", f"{message}\n")


def test_skipped_work_is_logged_and_recorded(capsys, monkeypatch):
    monkeypatch.setattr(console, "skip_reasons", [])
    console.log_skipped(ValueError("100%d.jpg is empty"))
    assert capsys.readouterr().err == "Skipped: 100%d.jpg is empty\n"
    assert console.skip_reasons == ["100%d.jpg is empty"]


@pytest.mark.integration
def test_importing_the_flows_installs_no_handler_and_loads_neither_torch_nor_mlflow():
    script = """
import logging, sys
import unsal.flows.orchestration.flows
assert not logging.getLogger("unsal").handlers
assert not {"torch", "mlflow"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
