# Needs the Secrets outpost-redis and outpost-api: see docs/how-to/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - scheduler.yaml
  - worker.yaml
  - api.yaml
  - network.yaml
images:
  - name: outpost
    newTag: 0.1.0
# The name gets a digest of the contents, so a changed setting rolls the pods.
configMapGenerator:
  - name: outpost-settings
    literals:
      - OUTPOST_MODULES=schedules,workers
      - OUTPOST_PROBE_HOST=0.0.0.0
      - OUTPOST_PROBE_PORT=9100
      - TMPDIR=/tmp
