name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

  windows-kit:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - run: make kit-windows PYTHON=3.13
      - uses: actions/upload-artifact@v4
        with:
          name: kit
          path: dist/headrace-windows.zip

  windows:
    needs: windows-kit
    runs-on: windows-2022
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - uses: actions/download-artifact@v4
        with:
          name: kit
      - name: Install from the kit, as a plant would
        shell: powershell
        run: |
          Expand-Archive headrace-windows.zip .
          .\headrace-windows\install-windows.ps1 -Python (Get-Command python).Source
      - name: Test that installation
        shell: bash
        run: |
          python="$PROGRAMFILES/Headrace/Scripts/python.exe"
          "$python" -m pip install --constraint constraints.txt pytest pytest-timeout hypothesis psutil
          "$python" -m pytest tests/system/windows tests/agent/batches

  sql-server:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    services:
      database:
        image: mcr.microsoft.com/mssql/server:2022-latest
        env:
          ACCEPT_EULA: "Y"
          MSSQL_SA_PASSWORD: Scratch-only-1
        ports: ["127.0.0.1:1433:1433"]
        options: >-
          --health-cmd "/opt/mssql-tools18/bin/sqlcmd -C -U sa -P Scratch-only-1 -Q 'SELECT 1'"
          --health-interval 5s --health-retries 30
    env:
      TEST_SQLSERVER_DRIVER: >-
        {"DRIVER": "FreeTDS", "Server": "127.0.0.1", "Port": "1433", "Database": "tempdb",
        "UID": "sa", "PWD": "Scratch-only-1"}
    steps:
      - uses: actions/checkout@v4
      - run: make test ARGS=tests/odbc/dialects/test_sqlserver.py
