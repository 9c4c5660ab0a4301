# Runs the agent set up by .env and config/. In a fresh clone, which has neither, it runs the demo. See docs/operating/docker.md.
services:
  agent:
    build: .
    image: headrace
    pull_policy: never
    command: run-or-demo
    env_file:
      - path: .env
        required: false
    environment:
      DEMO_PORT: ${DEMO_PORT:-4580}
    # The demo's console, for this machine alone. The agent does not listen on this port.
    ports: ["127.0.0.1:${DEMO_PORT:-4580}:${DEMO_PORT:-4580}"]
    volumes:
      - ${HEADRACE_FOLDER:-./config}:/config:ro
      - data:/data
    restart: unless-stopped
    init: true
    # The agent takes up to 10 s to stop its processes.
    stop_grace_period: 15s
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: json-file
      options:
        max-size: 10m
        max-file: "5"

volumes:
  data:
