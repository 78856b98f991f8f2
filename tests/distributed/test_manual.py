import json
import re
from pathlib import Path

import clippipes as cp
from tests.loader.tools import train

PAGE = (Path(__file__).parents[2] / "docs" / "distributed.md").read_text()


def test_the_pages_code_runs():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    assert names["scores"].videos == 12


def test_the_pages_state_loads(dataset):
    loader = cp.Loader(train(dataset, seed=7))
    loader.load_state_dict(json.loads(re.search(r"```json\n(.*?)```", PAGE, re.DOTALL)[1]))
    assert (loader.epoch, len(list(loader))) == (3, 4)
