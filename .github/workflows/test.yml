name: test

on: [push, pull_request]

permissions:
  contents: read

jobs:
  suite:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
        form: [compiled, pure]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    env:
      TICKWELL_BUILD: ${{ matrix.form }}
      TICKWELL_FORM: ${{ matrix.form }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install the servers that the tests start for themselves
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y postgresql pgbouncer redis-server libfaketime xvfb
      - run: python -m pip install --upgrade pip
      - run: python -m pip install . --group test --group lint
      - run: python -m pytest -q --numprocesses 4 --dist worksteal

  lint:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: make lint
