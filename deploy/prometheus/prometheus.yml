# Scrape each replica by its own address. The credential's role is read-only.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: attestgate
    scheme: https
    authorization: {credentials_file: /etc/attestgate/prometheus.credential}
    tls_config: {ca_file: /etc/attestgate/ca.pem, server_name: gateway.example}
    static_configs:
      - targets: ["10.0.0.5:8443"]
  - job_name: attestgate-agent
    static_configs:
      - targets: ["10.0.0.11:9464"]
