import json
import random

random.seed(0)
with open("chains.jsonl", "w") as f:
    for i in range(2000):
        seq = "".join(random.choices("ACDEFGHIKLMNPQRSTVWY", k=91 if i == 1377 else random.randint(20, 60)))
        print(json.dumps({"seq": seq, "tm": random.random()}), file=f)
