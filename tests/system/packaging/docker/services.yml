# A database and a broker to lay over the project's docker-compose.yml. The tests supply the two variables.
services:
  database:
    image: headrace-test-services
    pull_policy: never
    user: postgres
    command: /usr/lib/postgresql/15/bin/postgres --config-file=/etc/postgresql/15/main/postgresql.conf
    stop_signal: SIGINT
    healthcheck:
      test: pg_isready --host 127.0.0.1
      interval: 1s
      retries: 120

  broker:
    image: headrace-test-services
    pull_policy: never
    init: true
    volumes:
      - ${TEST_KAFKA_JARS}:/jars:ro
    ports:
      - 127.0.0.1:${TEST_KAFKA_PORT}:9094
    environment:
      CLASSPATH: /jars/*
      PROPERTIES: |
        process.roles=broker,controller
        node.id=1
        controller.quorum.voters=1@127.0.0.1:9093
        controller.listener.names=CONTROLLER
        listeners=PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093,HOST://:9094
        advertised.listeners=PLAINTEXT://broker:9092,HOST://127.0.0.1:${TEST_KAFKA_PORT}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
        offsets.topic.replication.factor=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
    command:
      - bash
      - -ec
      - |
        printenv PROPERTIES >server.properties
        java kafka.tools.StorageTool format --ignore-formatted --cluster-id=headrace-test-cluster0 --config=server.properties
        exec java -Xmx384m kafka.Kafka server.properties
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
      interval: 1s
      retries: 120
