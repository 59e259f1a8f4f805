"""The stand-in offers nothing that the installed CuPy does not."""

import json

from tests.helpers import run_python


def test_every_name_and_keyword_is_in_the_real_cupy(real_cupy):
    script = (
        "import runpy; runpy.run_module('tests.backends.cuda.compare_api', run_name='__main__')"
    )
    # These two are planted, to show that the comparison finds such things.
    assert json.loads(run_python(script)) == ["no_such_function", "zeros_like(no_such_keyword=)"]
