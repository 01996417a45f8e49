# Traefik's static configuration. The routes are in attestgate.yml.
global:
  checkNewVersion: false
  sendAnonymousUsage: false
entryPoints:
  inference:
    address: 127.0.0.1:8080
  guarded:
    address: 127.0.0.1:8081
providers:
  file:
    filename: /etc/traefik/attestgate.yml
