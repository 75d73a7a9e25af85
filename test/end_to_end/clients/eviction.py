"""eviction.py LIBRARY: makes an instance drop a CUDA graph while an unrelated stream is captured."""

import sys

import fxc
import numpy as np
from gpu_bundle.driver import Driver

MOST_SHAPES, MOST_GRAPHS = 16, 32

with Driver() as driver, fxc.load(sys.argv[1], "cuda") as model:
    for trips in range(1, MOST_GRAPHS + 1):  # each count of trips has a graph of its own
        model(np.zeros((2, 32), np.float32), trips)
    for rows in range(3, MOST_SHAPES + 2):
        model(np.zeros((rows, 32), np.float32), 1)
    driver.capture(lambda: model(np.zeros((MOST_SHAPES + 2, 32), np.float32), MOST_GRAPHS + 1))
