import base64
import io
import json
import os
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from tests.server.wire import http


def test_the_demo_stays_up_with_its_pictures_and_leaves_nothing_behind(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("t")  # A short name: it will hold sockets.
    command = [Path(sys.executable).with_name("nearfold"), "demo", "--serve"]
    variables = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = next(line for line in process.stdout if line.startswith("Console: http://"))
            server = SimpleNamespace(http_address=line.split("/")[2])
            assert "<title>Nearfold</title>" in http(server, "/").body
            request = {"collection": "demo", "pageSize": 1}
            items = http(server, "/nearfold.v1.ItemService/Scroll", request).body["items"]
        finally:
            process.terminate()
    assert process.returncode == 0
    assert not list(scratch.iterdir())

    png = base64.b64decode(json.loads(items["payloads"][0])["image"].partition(",")[2])
    grey = np.asarray(Image.open(io.BytesIO(png)))[1:-1, 1:-1]
    with np.load(files("nearfold.cli") / "data" / "digits.npz") as arrays:
        ink = arrays["vectors"][int(items["ids"][0])]
    np.testing.assert_allclose((255 - grey.ravel()) / 255, ink / 16, atol=0.01)
