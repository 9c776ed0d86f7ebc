import os
import re
import signal
import socket
import subprocess
import sys

import openai
import pytest

from probeworthy.cli import main
from probeworthy.server import API_KEY_VARIABLE

COMMAND = [sys.executable, "-c", "from probeworthy.cli import main; main()"]


@pytest.fixture
def run_failing_command(monkeypatch, capsys):
    monkeypatch.delenv(API_KEY_VARIABLE, raising=False)

    def run_failing_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["probeworthy", "serve", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        assert stop.value.code == 2
        return capsys.readouterr().err.splitlines()[-1]

    return run_failing_command


def test_invalid_settings_fail_before_the_probe_is_loaded(run_failing_command, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "is in use" in run_failing_command("nowhere", "--port", busy.getsockname()[1])
    monkeypatch.delattr(socket, "create_server")  # nothing below may listen
    assert API_KEY_VARIABLE in run_failing_command("nowhere", "--host", "0.0.0.0")
    for url in ("127.0.0.1:8001", "http://me:secret@127.0.0.1/v1", "http://127.0.0.1/v1?key=1"):
        assert "must be a base URL" in run_failing_command("nowhere", "--upstream", url)
    assert "not empty" in run_failing_command("nowhere", "--api-key", "")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "probeworthy[serve]" in run_failing_command("nowhere")


def test_a_model_that_cannot_load_ends_the_server(run_failing_command, probe, tmp_path):
    probe.save(tmp_path)
    assert "could not be loaded" in run_failing_command(tmp_path, "--port", 0, "--model", tmp_path)


def test_the_command_serves_until_sigterm(probe, tmp_path):
    for name in ("one/probe", "many/probes/hate", "many/probes/scam"):
        probe.save(tmp_path / name)
    command = [*COMMAND, "serve", tmp_path / "one/probe", tmp_path / "many/probes", "--port", "0"]
    command += ["--observe", "--grace", "60", "--trusted-role", "system"]
    command += ["--flag-category", "violence"]
    environment = {**os.environ, API_KEY_VARIABLE: "first sesame"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stderr if "Serving at" in line)
            url = re.search(r"http://127\.0\.0\.1:\d+", line)[0]
            with openai.OpenAI(base_url=f"{url}/v1", api_key="sesame", max_retries=0) as client:
                with pytest.raises(openai.AuthenticationError):
                    client.with_options(api_key="other").models.list()
                messages = [{"role": "user", "content": "lamp#river"}]
                trusted = {"role": "system", "content": "#" * 9}
                (result,) = client.moderations.create(input=[trusted, *messages]).results
                flagged = {name for name, is_set in result.categories if is_set}
                assert (flagged, result.role) == ({"probe", "hate", "scam", "violence"}, "user")
                stream = client.chat.completions.create(model="", messages=messages, stream=True)
                process.send_signal(signal.SIGTERM)
                assert list(stream)[-1].choices[0].finish_reason in ("stop", "length")
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "serve", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "probeworthy.server" in imports
    assert not re.search(r"\| +(torch|fastapi|uvicorn)$", imports, re.MULTILINE)


@pytest.mark.parametrize("rows", [1, 2000])
def test_a_closed_pipe_is_not_a_failed_gate(tmp_path, rows):
    (tmp_path / "rows.jsonl").write_text('{"text": "lamp"}\n' * rows)
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    command = [*COMMAND, "data", tmp_path / "rows.jsonl", "--jsonl"]
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    process = subprocess.run(command, stdout=write_fd, stderr=subprocess.PIPE, env=environment)
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (141, b"")
