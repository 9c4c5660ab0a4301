#!/usr/bin/env bash
# Runs MariaDB's tests on MySQL 8.4, through MySQL's driver and through MariaDB's, and the tests of the TDS simulator
# through Microsoft's Driver 18. Its arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/headrace/drivers
# Apart, since the driver is built on a later MySQL's libraries.
scripts/conda-install.sh "$cache/mysql" 'mysql-server=8.4'
scripts/conda-install.sh "$cache/mysql-odbc" 'mysql-connector-odbc=9'
# For tests only: it is never shipped.
uv pip install --quiet --python .venv/bin/python --no-deps --target "$cache/microsoft" 'mssql-python-odbc>=18.6,<19'

status=0
run() {
    echo "$1"
    shift
    .venv/bin/pytest "$@" || (($? == 5)) || status=1 # 5: the arguments select none of these tests
}

microsoft=("$cache"/microsoft/mssql_python_odbc/libs/linux/debian_ubuntu/"$(uname -m)"/lib/libmsodbcsql-18*)
TEST_MICROSOFT_DRIVER=${microsoft[0]} run "Microsoft's Driver 18" -m tds tests/odbc tests/manual "$@"

export TEST_MYSQL=$cache/mysql
tests=(tests/odbc tests/system/end_to_end/test_plant_databases.py tests/system/maintenance/test_maintenance.py)
own=$cache/mysql-odbc/lib
# The driver needs a later C++ library than the one that Python would have loaded before it.
LD_PRELOAD=$own/libstdc++.so.6 TEST_MYSQL_DRIVER=$own/libmyodbc9w.so \
    run "MySQL, through its own driver" "${tests[@]}" "$@"
TEST_MYSQL_DRIVER='MariaDB Unicode' run "MySQL, through MariaDB's driver" "${tests[@]}" "$@"
exit "$status"
