"""Milliseconds from before the import until a first job's result: `startup.py SUBJECT`.

It stands apart from measure.py, whose own imports would pay part of the cost in advance.
"""

import sys
import time

subject = sys.argv[1]
start = time.perf_counter()
if subject == "pool":
    from concurrent.futures import ThreadPoolExecutor

    ThreadPoolExecutor().submit(int).result()
else:
    import tickwell

    tickwell.Scope("bench").schedule(0, int).result()
    assert (subject == "compiled") == tickwell.COMPILED, f"the {subject} form did not load"
print(f'{{"value": {(time.perf_counter() - start) * 1000}}}')
