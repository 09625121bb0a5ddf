apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: outpost-worker
spec:
  scaleTargetRef:
    name: outpost-worker
  # Not 0: a running job is not in the queue, so the last worker would be stopped under it.
  minReplicaCount: 2
  maxReplicaCount: 20
  pollingInterval: 10
  triggers:
    - type: redis
      metadata:
        # KEDA connects from its own namespace.
        address: outpost-redis.outpost.svc:6379
        listName: rq:queue:outpost
        # Waiting jobs for each worker.
        listLength: "8"
      authenticationRef:
        name: outpost-redis
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: outpost-redis
spec:
  secretTargetRef:
    - {parameter: password, name: outpost-redis, key: password}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outpost-redis-keda
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: redis
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: keda
      ports:
        - port: redis
