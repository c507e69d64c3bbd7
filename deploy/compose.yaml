# Three brokers of one shard, and their NATS. It needs .env and secrets/ beside it: see docs/deploying.md.
name: ordermq

x-confined: &confined
  restart: unless-stopped
  stop_grace_period: 30s
  read_only: true
  cap_drop: [ALL]
  security_opt: ['no-new-privileges:true']

x-broker: &broker
  <<: *confined
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  depends_on: [nats-0, nats-1, nats-2]
  networks: [default, nats]
  healthcheck:
    test:
      - CMD
      - node
      - -e
      - >-
        https.get('https://127.0.0.1:9877/readyz', { rejectUnauthorized: false },
        (r) => process.exit(r.statusCode === 200 ? 0 : 1))
    interval: 10s
    start_period: 5m

x-broker-settings: &broker-settings
  ORDERMQ_ACCOUNTS: /run/secrets/ordermq/accounts.json
  ORDERMQ_TLS_CERT: /run/secrets/ordermq/tls.crt
  ORDERMQ_TLS_KEY: /run/secrets/ordermq/tls.key
  ORDERMQ_NATS: nats-0:4222,nats-1:4222,nats-2:4222
  ORDERMQ_NATS_MONITOR: http://nats-0:8222,http://nats-1:8222,http://nats-2:8222
  ORDERMQ_NATS_USER: ordermq
  ORDERMQ_NATS_PASSWORD: ${NATS_PASSWORD:?Put it in deploy/.env}

# The whole folder: a file that is mounted alone keeps its old content when an editor replaces it.
x-secrets: &secrets
  type: bind
  source: ./secrets
  target: /run/secrets/ordermq
  read_only: true
  bind: { create_host_path: false }

x-nats: &nats
  <<: *confined
  image: nats:2.14
  command: [--config, /run/nats/nats.conf]
  networks: [nats]

x-nats-settings: &nats-settings
  NATS_PASSWORD: '"${NATS_PASSWORD}"'
  NATS_ROUTES: >-
    ["nats://route:${NATS_PASSWORD}@nats-0:6222",
    "nats://route:${NATS_PASSWORD}@nats-1:6222",
    "nats://route:${NATS_PASSWORD}@nats-2:6222"]

services:
  ordermq-0:
    <<: *broker
    environment: { <<: *broker-settings, ORDERMQ_ADVERTISE: 'ordermq-0:9876' }
    volumes: [*secrets, 'ordermq-0:/var/lib/ordermq']
    ports: ['127.0.0.1:9877:9877']
  ordermq-1:
    <<: *broker
    environment: { <<: *broker-settings, ORDERMQ_ADVERTISE: 'ordermq-1:9876' }
    volumes: [*secrets, 'ordermq-1:/var/lib/ordermq']
    ports: ['127.0.0.1:9878:9877']
  ordermq-2:
    <<: *broker
    environment: { <<: *broker-settings, ORDERMQ_ADVERTISE: 'ordermq-2:9876' }
    volumes: [*secrets, 'ordermq-2:/var/lib/ordermq']
    ports: ['127.0.0.1:9879:9877']
  nats-0:
    <<: *nats
    environment: { <<: *nats-settings, NATS_NAME: nats-0 }
    volumes: ['./nats.conf:/run/nats/nats.conf:ro', 'nats-0:/var/lib/nats']
  nats-1:
    <<: *nats
    environment: { <<: *nats-settings, NATS_NAME: nats-1 }
    volumes: ['./nats.conf:/run/nats/nats.conf:ro', 'nats-1:/var/lib/nats']
  nats-2:
    <<: *nats
    environment: { <<: *nats-settings, NATS_NAME: nats-2 }
    volumes: ['./nats.conf:/run/nats/nats.conf:ro', 'nats-2:/var/lib/nats']

networks:
  nats: { internal: true }

volumes:
  ordermq-0:
  ordermq-1:
  ordermq-2:
  nats-0:
  nats-1:
  nats-2:
