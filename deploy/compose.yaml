# An agent, its gateway and Redis. Callers use port 8080.
#
#   AGENT_IMAGE=my-agent GIT_SHA=$(git rev-parse HEAD) docker compose -f deploy/compose.yaml up

services:
  # It must listen on 0.0.0.0:9999.
  agent:
    image: ${AGENT_IMAGE:?name the image of your agent}

  gateway:
    build: ..
    # This is a dry run. Add the flags that its report names.
    command:
      - gateway
      - --upstream=http://agent:9999
      - --agent=agent
      - --url=redis://redis
      - --key-version=${GIT_SHA:?give the revision of your agent}
    ports:
      - 8080:8080
      - 127.0.0.1:9090:9090
    depends_on: [agent, redis]
    # Longer than the gateway's --drain.
    stop_grace_period: 30s

  redis:
    image: redis:8
    # It also holds the records of retries and conversations, which a restart must not lose.
    command: [redis-server, --appendonly, "yes"]
    volumes: [redis:/data]

volumes:
  redis:
