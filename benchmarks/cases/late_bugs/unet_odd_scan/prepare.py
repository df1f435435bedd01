import os

import numpy as np

for folder, count in [("train", 20), ("test", 250)]:
    os.makedirs(folder)
    for i in range(count):
        shape = (16, 19) if i == 171 else (16, 16)
        np.savez(f"{folder}/{i:03d}.npz", image=np.random.rand(*shape), mask=np.random.randint(0, 3, shape))
