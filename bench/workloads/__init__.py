"""Each workload takes a subject and returns a cost, in nanoseconds unless it says otherwise.

The collector stays on, jobs are empty, a loop makes a pass at least every 1,000 operations, and
the clock stops only when the loop has dealt with everything.
"""
