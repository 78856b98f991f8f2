import subprocess
import sys
from pathlib import Path


def test_the_custom_pipe_example_passes_its_own_test():
    example = Path(__file__).parents[2] / "examples" / "custom_pipe.py"
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, check=False)
    assert "keeps the contract" in done.stdout, done.stderr
