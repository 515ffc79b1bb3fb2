import pytest

from tests.faults.storm import storm


@pytest.mark.slow
@pytest.mark.postgres
@pytest.mark.redis
@pytest.mark.processes
def test_a_storm_of_faults_breaks_no_promise(tmp_path):
    report = storm(tmp_path, kills=20, seed=3, pause_s=1)
    assert report["wrong"] == []
    assert report["writes in the ledger"] > 0 and report["takeovers with calls in flight"] > 0
