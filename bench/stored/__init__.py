"""Jobs in a store, beside other libraries: `make bench ARGS=stored`.

Every server is local and syncs each commit to disk. Jobs are empty, and each subject runs in fresh
processes, with its documented settings and ten jobs at once.
"""
