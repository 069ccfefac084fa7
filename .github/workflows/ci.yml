name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    strategy:
      matrix:
        python: ["3.11", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |  # the last is the default, and the tests of installing need 3.12
            3.12
            ${{ matrix.python }}
          cache: pip
      - run: .ci/run
      - run: make test-tpu
