import pytest

from routetune.configs.settings import make_settings
from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.errors import ModelError
from routetune.session.survey import run_all
from routetune.workers import jobs
from routetune.workers.pool import LocalPool


def test_bad_input_ends_the_other_jobs_before_their_logs_go():
    settings = make_settings(None, {"model": "absent.onnx"})
    with LocalPool(2) as pool:
        with pytest.raises(ModelError, match="does not exist"):
            run_all(pool, [jobs.inspect(settings), jobs.probe(OnnxRuntime("cpu"))], settings)
        assert pool.live_workers == 0
