"""Stands in for `sb exec`. It notes how it was started in $TEST_PROJECT/calls, and writes real result files.

Files in that directory steer it: `fail.NAME.RANK` holds "exit" or "code", and `hold.NAME` keeps it waiting.
"""

import json
import os
import sys
import time

words, env, home = sys.argv[1:], os.environ, os.environ["TEST_PROJECT"]
out, config, name = words[2], words[4], words[6].partition("=")[2]
rank = int(env.get("PROC_RANK") or env.get("LOCAL_RANK") or env.get("OMPI_COMM_WORLD_LOCAL_RANK") or 0)
with open(config) as file, open("hostfile") as hosts, open(f"{home}/calls", "a") as calls:
    call = {"name": name, "rank": rank, "words": words, "config": file.read(), "hostfile": hosts.read()}
    calls.write(json.dumps(call | {"env": {k: v for k, v in env.items() if "LAUNCHER_SETUP" not in k}}) + "\n")
while os.path.exists(f"{home}/hold.{name}"):
    time.sleep(0.02)
failure = ""
if os.path.exists(path := f"{home}/fail.{name}.{rank}"):
    with open(path) as file:
        failure = file.read()
if failure == "exit":
    sys.exit(3)

os.makedirs(folder := f"{out}/benchmarks/{name}/rank{rank}")
value = 10 * int(env["NODE_RANK"]) + rank + int(env.get("BONUS", 0))
entry = {"name": "pytorch-lstm" if name.endswith("_models") else name, "return_code": 5 * bool(failure)}
entry |= {"result": {"bw": [value], "lat": [value]}, "reduce_op": {"bw": "max", "lat": None}}
with open(f"{folder}/results.json", "w") as file:
    json.dump([entry], file, indent=2)
with open(f"{folder}/monitor.jsonl", "w") as file:
    file.write(json.dumps({"time": "2024-01-02 03:04:05", "gpu_temperature:0": 50 + value}) + "\n")
with open(f"{out}/sb-exec.log", "a") as file:
    file.write(f"{name} {rank}\n")
