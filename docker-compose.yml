# Three NATS nodes, two gateways and a doorkeeper: docker compose up --build --wait
# See docs/deploy.md. Keys are made at the first start and stay in volumes.

x-scopewire: &scopewire
  build:
    context: .
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-nats: &nats
  image: nats:2.15.3-alpine
  restart: unless-stopped
  depends_on:
    init: { condition: service_completed_successfully }

x-gateway: &gateway
  <<: *scopewire
  restart: unless-stopped
  stop_grace_period: 30s
  # A restore keeps its file in /tmp while it checks it.
  volumes: ["config:/config:ro", "scratch:/tmp"]
  environment:
    - SCOPEWIRE_NATS_URL=nats://nats-1:4222,nats://nats-2:4223,nats://nats-3:4224
    - SCOPEWIRE_NATS_PUBLIC_URL=nats://127.0.0.1:4222
    - SCOPEWIRE_KEYS=/config/gateway.keys
    - SCOPEWIRE_ADMIN_KEY_FILE=/config/admin.key
  depends_on:
    nats-1: { condition: service_healthy }
    nats-2: { condition: service_healthy }
    nats-3: { condition: service_healthy }

x-health: &health
  interval: 5s
  timeout: 4s
  retries: 3
  start_period: 60s

services:
  init:
    <<: *scopewire
    network_mode: none
    command:
      - init
      - --if-missing
      - --out=/config
      - --admin-key-out=/config/admin.key
      - --operator-key-out=/operator/operator.key
      - --storage-dir=/data
      - --node=nats-1:4222:6222
      - --node=nats-2:4223:6223
      - --node=nats-3:4224:6224
      - --monitor-port=8222,8223,8224
    # No other service mounts the operator's identity key.
    volumes: ["config:/config", "operator:/operator"]

  nats-1:
    <<: *nats
    command: [nats-server, -c, /config/nats-1.conf]
    volumes: ["config:/config:ro", "nats-1:/data"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-server-only=true"]

  nats-2:
    <<: *nats
    command: [nats-server, -c, /config/nats-2.conf]
    volumes: ["config:/config:ro", "nats-2:/data"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8223/healthz?js-server-only=true"]

  nats-3:
    <<: *nats
    command: [nats-server, -c, /config/nats-3.conf]
    volumes: ["config:/config:ro", "nats-3:/data"]
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8224/healthz?js-server-only=true"]

  # Direct clients reach NATS only through this.
  doorkeeper:
    <<: *scopewire
    restart: unless-stopped
    command: [doorkeeper, "--nats-listen=0.0.0.0:4200", "--nats-url=nats://nats-1:4222,nats://nats-2:4223,nats://nats-3:4224"]
    ports: ["127.0.0.1:4222:4200", "127.0.0.1:4223:4200", "127.0.0.1:4224:4200"]

  gateway-1:
    <<: *gateway
    command: [serve, "--listen=0.0.0.0:8080"]
    ports: ["127.0.0.1:8080:8080"]
    healthcheck:
      <<: *health
      test: [CMD, scopewire, health, "--url=http://127.0.0.1:8080"]

  gateway-2:
    <<: *gateway
    command: [serve, "--listen=0.0.0.0:8081"]
    ports: ["127.0.0.1:8081:8081"]
    healthcheck:
      <<: *health
      test: [CMD, scopewire, health, "--url=http://127.0.0.1:8081"]

volumes:
  config:
  operator:
  scratch:
  nats-1:
  nats-2:
  nats-3:
