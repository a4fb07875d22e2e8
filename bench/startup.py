"""Milliseconds from before the import until a first timer has run: `startup.py SUBJECT`.

It stands apart from measure.py, whose own imports would pay part of the cost in advance.
"""

import sys
import time

subject = sys.argv[1]
start = time.perf_counter()
if subject == "asyncio":
    import asyncio

    loop = asyncio.new_event_loop()
    loop.call_later(0, loop.stop)
    loop.run_forever()
else:
    import tickwell

    executor = tickwell.ScheduledExecutor()
    executor.schedule(0, int).result()
    assert (subject == "compiled") == tickwell.COMPILED, f"the {subject} form did not load"
print(f'{{"value": {(time.perf_counter() - start) * 1000}}}')
