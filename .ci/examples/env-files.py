from pathlib import Path

import numpy as np

import cputune as ct

BUDGET_S = 8
workload = ct.function(np.dot, np.ones((200, 200)), np.ones((200, 200)))
Path("prod.env").write_text("APP=prod\nOMP_NUM_THREADS=1\n")
