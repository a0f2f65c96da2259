# What a platform team applies to offer the kind Monitoring. The daemon needs --enable-compositions.
# A claim (see claim.yaml) puts a metrics agent on the Clusters in `default` whose label team is the claim's namespace.
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata:
  name: function-kcl
spec:
  package: crossplane-contrib/function-kcl
---
apiVersion: pkg.crossplane.io/v1
kind: Function
metadata:
  name: function-auto-ready
spec:
  package: crossplane-contrib/function-auto-ready
---
apiVersion: apiextensions.crossplane.io/v1
kind: CompositeResourceDefinition
metadata:
  name: xmonitorings.platform.example.org
spec:
  group: platform.example.org
  names: {kind: XMonitoring, plural: xmonitorings}
  claimNames: {kind: Monitoring, plural: monitorings}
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
                retentionDays: {type: integer, minimum: 1, maximum: 90, default: 7}
            status:
              type: object
              properties:
                readyClusters: {type: integer}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: outfitter:xmonitorings.platform.example.org
  labels: {outfitter.dev/aggregate-to-objects: "true"}
rules:
  - {apiGroups: [platform.example.org], resources: [xmonitorings, monitorings], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [platform.example.org], resources: [xmonitorings/status, monitorings/status], verbs: [patch]}
  - {apiGroups: [platform.example.org], resources: [xmonitorings/finalizers, monitorings/finalizers], verbs: [update]}
---
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: monitoring
spec:
  compositeTypeRef: {apiVersion: platform.example.org/v1, kind: XMonitoring}
  mode: Pipeline
  writeConnectionSecretsToNamespace: default
  pipeline:
    - step: compose
      functionRef: {name: function-kcl}
      input:
        apiVersion: krm.kcl.dev/v1alpha1
        kind: KCLInput
        spec:
          source: |
            import base64
            import yaml

            oxr = option("params").oxr
            observed = option("params").ocds?.set?.Resource
            # A claim can choose its composite's name, and so could name an object that exists. It cannot choose the UID.
            place = {name = "monitoring-${oxr.metadata.uid}", namespace = "default"}

            agent = {
                apiVersion = "apps/v1"
                kind = "Deployment"
                metadata = {name = "metrics-agent", namespace = "kube-system"}
                spec.selector.matchLabels.app = "metrics-agent"
                spec.template.metadata.labels.app = "metrics-agent"
                spec.template.spec.containers = [{
                    name = "agent"
                    image = "example.org/metrics-agent:1.0"
                    args = ["--retention=${oxr.spec.retentionDays}d"]
                }]
            }

            items = [
                {
                    apiVersion = "v1"
                    kind = "ConfigMap"
                    metadata = {**place, annotations = {"krm.kcl.dev/composition-resource-name" = "source"}}
                    data = {"manifests.yaml" = yaml.encode(agent)}
                }
                {
                    apiVersion = "outfitter.dev/v1alpha1"
                    kind = "AddonSet"
                    metadata = {**place, annotations = {"krm.kcl.dev/composition-resource-name" = "set"}}
                    # The namespace, which a team cannot choose, decides which clusters are its own.
                    spec.clusterSelector.matchLabels.team = oxr.spec.claimRef.namespace
                    spec.resources = [{kind = "ConfigMap", name = place.name}]
                    spec.strategy = "Enforce"
                    spec.onLeave = "Remove"
                }
                {apiVersion = oxr.apiVersion, kind = oxr.kind, status.readyClusters = observed?.status?.ready or 0}
                {
                    apiVersion = "meta.krm.kcl.dev/v1alpha1"
                    kind = "CompositeConnectionDetails"
                    data.endpoint = base64.encode("http://metrics-agent.kube-system:9090")
                }
            ]
    - step: ready
      functionRef: {name: function-auto-ready}
