# A whole site on one host: the node, two workers, PostgreSQL, Redis, and Orthanc as the PACS.
#   POSTGRES_PASSWORD=... ORTHANC_PASSWORD=... docker compose -f deploy/compose.yaml up --build
# Ports are published on loopback only. For GPUs, add -f deploy/compose.gpu.yaml.
name: pulmonode

x-pulmonode: &pulmonode
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  environment:
    PGPASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
  volumes:
    - data:/var/lib/pulmonode
    - ./compose.toml:/etc/pulmonode.toml:ro

services:
  node:
    <<: *pulmonode
    command: [serve, --config, /etc/pulmonode.toml]
    ports: ["127.0.0.1:11112:11112"]
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_started}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
      interval: 10s

  worker:
    <<: *pulmonode
    command: [worker, --config, /etc/pulmonode.toml]
    deploy: {replicas: 2}
    depends_on:
      # Not healthy: the node is that only with workers. One that starts before the database is migrated restarts.
      node: {condition: service_started}

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: pulmonode
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, pulmonode]
      interval: 5s

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, ""]

  orthanc:
    image: orthancteam/orthanc
    restart: unless-stopped
    environment:
      ORTHANC__DICOM_MODALITIES: '{"pulmonode": ["PULMONODE", "node", 11112]}'
      ORTHANC__REGISTERED_USERS: '{"admin": "${ORTHANC_PASSWORD:?set ORTHANC_PASSWORD}"}'
    ports: ["127.0.0.1:4242:4242", "127.0.0.1:8042:8042"]
    volumes: ["orthanc:/var/lib/orthanc/db"]

networks:
  default:
    ipam:
      config: [{subnet: 172.28.14.0/24}]

volumes: {data: {}, postgres: {}, orthanc: {}}
