import re
import runpy
from pathlib import Path

import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_five_tfrecord_files_give_exact_batches(capsys):
    runpy.run_path(str(EXAMPLES / "balanced_tfrecords.py"), run_name="__main__")
    line = "{'ant': 6, 'bee': 6, 'cat': 6, 'dog': 6, 'eel': 6} (30, 2)"
    assert capsys.readouterr().out.splitlines() == [line] * 5


def test_the_triplet_loss_improves_retrieval(capsys, monkeypatch, request):
    threads = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(threads))
    torch.set_num_threads(1)  # Threads that spin on a busy machine make these small steps crawl.
    monkeypatch.setattr("sys.argv", ["digit_embedding.py"])
    with torch.random.fork_rng(devices=[]):
        runpy.run_path(str(EXAMPLES / "digit_embedding.py"), run_name="__main__")
    before, *_, after = map(float, re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out))
    assert after > max(85, before + 15)
