import os

import torch

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
if "PYTEST_XDIST_WORKER" in os.environ:
    # Workers already fill the cores; tests of threading ask for their own count.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
