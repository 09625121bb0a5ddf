# Egress stays open: only you know what your handlers and alerts need to reach.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outpost-probes
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: outpost
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - port: probes
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: outpost-api
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: outpost
      app.kubernetes.io/component: api
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              outpost/api-client: "true"
      ports:
        - port: http
