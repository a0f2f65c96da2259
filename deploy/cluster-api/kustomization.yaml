# Beside Cluster API: on its CRDs, and only for the sets that are handed over.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - addon-sets.yaml
patches:
  - target: {kind: Deployment, name: outfitter}
    patch: |
      - {op: test, path: /spec/template/spec/containers/0/args/1, value: --resource-sets=auto}
      - {op: replace, path: /spec/template/spec/containers/0/args/1, value: --resource-sets=handed-over}
