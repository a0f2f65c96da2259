# Serves XRDs, claims and Compositions. Never add this where Crossplane runs: it would replace its CRDs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - compositions.yaml
images:
  - {name: outfitter, newTag: 0.1.0-kcl}
patches:
  - target: {kind: Deployment, name: outfitter}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --enable-compositions}
