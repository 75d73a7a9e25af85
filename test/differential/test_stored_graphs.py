"""Random graphs with eager PyTorch's results stored beside them. `make update-stored-graphs` writes them again."""

import shutil
from pathlib import Path

from stored import check_case


def test_stored_random_graphs(tmp_path):
    check_case(shutil.copytree(Path(__file__).parent / "stored_graphs", tmp_path / "case"))
