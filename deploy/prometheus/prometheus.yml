global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: surprise-stream
    # Compose's DNS gives one address for each replica, so `--scale worker=3` needs no change here.
    dns_sd_configs:
      - names: [worker, trainer, consolidator, reflector, api]
        type: A
        port: 9464
        refresh_interval: 15s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: component
