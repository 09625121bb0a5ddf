# Scales the workers on the length of their queue. Needs KEDA 2, in the namespace keda.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outpost
bases:
  - ../../parts/outpost
  - ../../parts/redis
resources:
  - scaler.yaml
