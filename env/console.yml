# Copy this to docker-compose.override.yml, for a box that is set up in the browser. See docs/setup/console.md.
services:
  agent:
    command: [headrace, run, --new, "${SITE_NAME:?Put SITE_NAME=your-site-name in .env}"]
    environment:
      # In the volume, since the agent cannot write to ./config.
      HEADRACE_CONFIG: /data/config/agent.json
      # The container's addresses, which turns TLS on. The line below publishes it to this machine alone.
      HEADRACE__web__host: 0.0.0.0
    ports: ["127.0.0.1:4571:4571"]
