# What an application team applies in its own namespace, once composition.yaml is in place.
apiVersion: platform.example.org/v1
kind: Monitoring
metadata:
  name: monitoring
spec:
  retentionDays: 14
  writeConnectionSecretToRef: {name: monitoring}
