# For a hub with neither Cluster API nor Crossplane.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../config/crds
  - ../base
