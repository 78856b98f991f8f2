"""The tutorial is followed as it is written, in one shell, and prints what it shows."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.distributed.launch import LOOPBACK

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"
NEXT = "=== the next command ==="
WAIT_FOR_SERVER = "until (: > /dev/tcp/127.0.0.1/9000) 2> /dev/null; do sleep 0.1; done"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def follow(text, folder, programs=Path(sys.executable).parent):
    """Each command of the console blocks, with the output that is shown and the output that it gave."""
    for program in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        (folder / re.match(r"# (\S+)", program)[1]).write_text(program)
    console = "".join(re.findall(r"```console\n(.*?)```", text, re.DOTALL))
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", console, re.MULTILINE)
    script = "".join(f"{command}\necho '{NEXT}'\n" for command, _ in steps)
    script = script.replace(" &\n", f" &\n{WAIT_FOR_SERVER}\n").replace("9000", str(free_port()))
    environment = os.environ | LOOPBACK | {"PATH": f"{programs}:{os.environ['PATH']}", "COLUMNS": "110"}
    environment |= {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())}
    environment |= {"PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    options = {"cwd": folder, "env": environment, "text": True, "start_new_session": True}
    with subprocess.Popen(
        ["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    ) as shell:
        try:
            printed = shell.communicate(timeout=280)[0].replace(str(folder), "...")
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    printed = re.sub(r"\S+\.py:\d+: (ClipPipesWarning.*\n).*\n", r"... \1", printed)
    return [(*step, output) for step, output in zip(steps, printed.split(NEXT + "\n")[:-1], strict=True)]


def words(output):
    """Losses, scores and times depend on the machine."""
    return re.sub(r"\d+\.\d+", "N", output).split()


@pytest.mark.timeout(300)
def test_the_tutorial_prints_what_it_shows(tmp_path):
    steps = follow(TUTORIAL.read_text(), tmp_path)
    for command, shown, printed in steps:
        assert words(printed) == words(shown), command
    printed = "".join(step[2] for step in steps)
    from_disk, from_s3 = re.findall(r"epoch 0: loss (\S+)", printed)
    trained, _, resumed = map(float, re.findall(r"top-1 (\S+)", printed))
    assert from_disk == from_s3 and min(trained, resumed) >= 0.9
    assert (tmp_path / "preview.png").exists()
