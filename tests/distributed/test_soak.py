from tests.distributed.soak import soak


def test_a_short_soak_delivers_every_sample_once_and_rightly(s3):
    counts = soak(s3, seed=0, legs=3)
    assert (counts["wrong"], counts["lost"], counts["repeated"]) == (0, 0, 0), counts
    assert counts["samples"] > 24 and counts["replaced files"] and counts["killed workers"] == 2
