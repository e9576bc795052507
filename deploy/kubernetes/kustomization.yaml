# The five services, for a Kafka, a Redis and a PostgreSQL that you already have. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [services.yaml]

patches:
  - path: common.yaml
    target: {kind: Deployment}

labels:
  - pairs: {app.kubernetes.io/name: surprise-stream}
    includeSelectors: true

images:
  - name: surprise-stream
    newName: registry.example.com/surprise-stream
    newTag: 0.4.0

configMapGenerator:
  - name: surprise-stream
    literals:
      - SURPRISE_KAFKA=kafka:9092
      - SURPRISE_REDIS=redis://redis:6379/0
      # Its password goes in the secret, as PGPASSWORD.
      - SURPRISE_DATABASE=postgresql://surprise@postgres:5432/surprise
