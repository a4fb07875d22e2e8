"""One measurement, in this process: `measure.py SUBJECT MODULE.WORKLOAD [ARGUMENT ...]`.

It prints a JSON object whose "value" is the cost.
"""

import importlib
import json
import os
import random
import sys
import traceback

from subjects import make


def main(subject: str, workload: str, *words: str) -> None:
    random.seed(1)
    module, _, name = workload.partition(".")
    function = getattr(importlib.import_module(f"workloads.{module}"), name)
    result = function(make(subject), *(int(word) if word.isdigit() else word for word in words))
    print(json.dumps(result if isinstance(result, dict) else {"value": result}), flush=True)


if __name__ == "__main__":
    # Either way, leave at once: tearing down a million timers is not part of the work.
    try:
        main(*sys.argv[1:])
    except Exception:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
