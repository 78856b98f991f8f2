"""Seed the global random generators that users' functions use."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(divmod(seed, 1 << 32))


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch, `random` and numpy, and restore their states on exit.

    Use it only on the iterating thread: the generators are shared with the training loop.
    """
    states: Any = torch.get_rng_state(), random.getstate(), np.random.get_state()
    seed_generators(seed)
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        random.setstate(states[1])
        np.random.set_state(states[2])
