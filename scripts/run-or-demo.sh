#!/bin/sh
# The command of docker-compose.yml: the demo on a box that shows no sign of a set-up, else the agent.
# State in /data is such a sign, so a box that has run the agent fails, and says why, if its configuration goes missing.

signs=$(
    ls /config 2>&1
    ls -A /data 2>&1
    env | grep -iE '^(KAFKA_|HEADRACE_(CONFIG|_siteName|_sources|_targets))'
)
if [ -n "$signs" ]; then
    exec headrace run
fi
echo "Nothing is set up, so this is the demo. To read your own plant, see docs/operating/docker.md."
echo "For its console's password, run: docker compose exec agent sh -c 'cat /tmp/headrace-demo-*/data/console-password'"
# The container's addresses. Compose publishes the port to the box alone.
exec headrace demo --host 0.0.0.0 --port "${DEMO_PORT:-4580}"
