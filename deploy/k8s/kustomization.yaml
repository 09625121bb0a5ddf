# In parts, so that an overlay can leave one out: older releases of kustomize cannot delete.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: outpost
bases:
  - parts/outpost
  - parts/redis
  - parts/autoscaler
