# Also runs the domain file schedules/fleet/fleet.yaml. Needs the Secret outpost-domain.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outpost
bases:
  - ../../parts/outpost
  - ../../parts/redis
  - ../../parts/autoscaler
resources:
  - archive.yaml
patchesStrategicMerge:
  - worker.yaml
configMapGenerator:
  - name: outpost-settings
    behavior: merge
    literals:
      - OUTPOST_MODULES=schedules,workers,schedules/fleet/fleet.yaml
