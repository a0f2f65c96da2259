# What an application team applies in its own namespace, once chart-composition.yaml is in place.
apiVersion: platform.example.org/v1
kind: Gateway
metadata:
  name: gateway
spec:
  replicas: 3
