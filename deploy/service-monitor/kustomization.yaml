# For a hub with the Prometheus Operator. service-monitor.yaml is generated from the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - service-monitor.yaml
