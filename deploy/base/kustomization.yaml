# The daemon with no CRD. outfitter.yaml is generated from the chart.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - outfitter.yaml
