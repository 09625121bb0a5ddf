# Uses a Redis of yours, whose URL is the key `url` of the Secret outpost-redis.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outpost
bases:
  - ../../parts/outpost
  - ../../parts/autoscaler
patchesStrategicMerge:
  - url.yaml
