# A failure here means that a client has changed how it keeps, lists or resumes chats.
name: Newest clients

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  clients:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # some tests run the first release
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: actions/setup-node@v5
        with:
          node-version: lts/*
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow the namespaces that keep the clients off the network
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/full tests/clients/test_every_client.py
        env:
          NEWEST_CLIENTS: "1"
