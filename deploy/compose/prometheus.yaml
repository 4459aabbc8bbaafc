global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  # The alerts select this job by name.
  - job_name: penstock
    static_configs:
      - targets: ["penstock:8080"]
        labels: {namespace: compose}
