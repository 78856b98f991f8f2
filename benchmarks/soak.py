"""Ten minutes of training through outages, stalls, replaced files, killed workers and resumes."""

from clippipes.testing import local_s3
from tests.distributed.soak import soak


def run():
    with local_s3() as s3:
        return soak(s3, seed=1, seconds=600, longest_outage=20)
