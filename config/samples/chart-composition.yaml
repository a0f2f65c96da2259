# What a platform team applies to offer the kind Gateway. The daemon needs --enable-compositions.
# A claim (see chart-claim.yaml) installs a chart on the Clusters in `default` whose label team is the claim's namespace.
# The team chooses the size. The platform team chooses the chart, and an edit of its version reaches each team's canary first.
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata:
  name: kcl
spec:
  package: crossplane-contrib/function-kcl
---
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata:
  name: auto-ready
spec:
  package: crossplane-contrib/function-auto-ready
---
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata:
  name: xgateways.platform.example.org
spec:
  group: platform.example.org
  names: {kind: XGateway, plural: xgateways}
  claimNames: {kind: Gateway, plural: gateways}
  versions:
    - name: v1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                replicas: {type: integer, minimum: 1, maximum: 5, default: 2}
            status:
              type: object
              properties:
                readyClusters: {type: integer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outfitter:xgateways.platform.example.org
  labels: {outfitter.dev/aggregate-to-objects: "true"}
rules:
  - {apiGroups: [platform.example.org], resources: [xgateways, gateways], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [platform.example.org], resources: [xgateways/status, gateways/status], verbs: [patch]}
  - {apiGroups: [platform.example.org], resources: [xgateways/finalizers, gateways/finalizers], verbs: [update]}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: gateway
spec:
  compositeTypeRef: {apiVersion: platform.example.org/v1, kind: XGateway}
  mode: Pipeline
  pipeline:
    - step: compose
      functionRef: {name: kcl}
      input:
        apiVersion: krm.kcl.dev/v1alpha1
        kind: KCLInput
        spec:
          source: |
            oxr = option("params").oxr
            observed = option("params").ocds?.set?.Resource

            items = [
                {
                    apiVersion = "outfitter.dev/v1alpha1"
                    kind = "AddonSet"
                    # A claim can choose its composite's name, but neither the UID nor its own namespace.
                    metadata = {name = "gateway-${oxr.metadata.uid}", namespace = "default"}
                    metadata.annotations = {"krm.kcl.dev/composition-resource-name" = "set"}
                    spec.clusterSelector.matchLabels.team = oxr.spec.claimRef.namespace
                    spec.resources = [{
                        kind = "Chart"
                        name = "gateway"
                        url = "https://charts.example.org"
                        version = "1.0.0"
                        release = {namespace = "gateway", values.replicaCount = oxr.spec.replicas}
                    }]
                    spec.strategy = "Enforce"
                    spec.onLeave = "Remove"
                    spec.rollout = {
                        stages = [{name = "canary", selector.matchLabels.ring = "canary"}]
                        onFailure = "Rollback"
                    }
                }
                {apiVersion = oxr.apiVersion, kind = oxr.kind, status.readyClusters = observed?.status?.ready or 0}
            ]
    - step: ready
      functionRef: {name: auto-ready}
