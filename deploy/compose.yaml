# Planpin scaled out on one machine. Put POSTGRES_PASSWORD (letters and digits), PLANPIN_URL, EMAIL_URL
# and your connections' secrets in a file named .env beside this one, then run: docker compose up --build
name: planpin

x-planpin: &planpin
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  env_file: .env
  environment:
    DATABASE_URL: postgres://planpin:${POSTGRES_PASSWORD:?set it in .env}@postgres/planpin
    CELERY_BROKER_URL: redis://redis/0
    # The port is published on loopback alone, so whatever reaches it from outside is your proxy.
    PLANPIN_TRUSTED_PROXY: "*"
  volumes:
    - data:/data # the keys, which every process must share
    - backups:/backups
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started
  init: true
  restart: unless-stopped
  stop_grace_period: 90s # calls in flight are followed to their end

services:
  console:
    <<: *planpin
    command: [serve, --host, 0.0.0.0, --no-worker]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 30s
      start_period: 60s

  worker:
    <<: *planpin
    command: [worker]
    deploy:
      replicas: 2

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: planpin
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, planpin]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    command: [redis-server, --save, ""] # it holds only nudges, which may be lost
    restart: unless-stopped

volumes:
  backups:
  data:
  postgres:
