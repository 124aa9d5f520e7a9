"""The notebooks that compete with the tour in `demo --lab`. They run alike on a real GPU."""

import json

_START = """%load_ext jupyter_gpushare
%gpushare attach --priority {priority}
import time

from jupyter_gpushare.simulator.program import Gpu

gpu = Gpu()
weights = gpu.allocate({mebibytes} << 20)
"""

RIVALS = {
    "training.ipynb": _START.format(priority="low", mebibytes=1200)
    + """while True:
    gpu.spin(0.002)
""",
    "analysis.ipynb": _START.format(priority="normal", mebibytes=600)
    + """while True:
    time.sleep(6)
    for _ in range(600):
        gpu.spin(0.004)
        gpu.synchronize()
""",
    "forgotten.ipynb": _START.format(priority="normal", mebibytes=900),
}


def notebook_of(source: str) -> str:
    cell = {"id": "work", "cell_type": "code", "source": source.strip(), "metadata": {}}
    return json.dumps(
        {
            "cells": [{**cell, "outputs": [], "execution_count": None}],
            "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
            "nbformat": 4,
            "nbformat_minor": 5,
        },
        indent=1,
    )
