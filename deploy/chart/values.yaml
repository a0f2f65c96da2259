image:
  # Set this to where you have pushed the image. A released chart names the released image.
  repository: outfitter
  # The chart's appVersion, if empty, and with -kcl at its end for compositions.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# One leads; the others stand by.
replicas: 2

# auto, handed-over or all.
resourceSets: auto
# auto, on or off. Quote it: YAML reads a bare on or off as a boolean, which works too.
objects: auto
# XRDs, claims and Compositions: the flag, their CRDs and their role. Leave this off where Crossplane runs.
compositions:
  enabled: false
  # An existing namespace in which Functions that are not built in run as Deployments: the flag and a Role there.
  functionNamespace: ""
  # HOST/PATH of the places from which KCL modules may be downloaded.
  kclSources: []
sources:
  # If there are any, a source's url must begin with one of these, such as https://charts.example.org/team.
  allow: []
  # HOST:PORT of the origins that may use plain HTTP.
  allowPlain: []
# Namespaces whose AddonSets may select across namespaces.
fleetNamespaces: []
# The service account that the sets and Objects of all other namespaces act as on their clusters.
defaultServiceAccount: ""
# Namespaces whose targets may log in with the daemon's own identity, such as its role in a cloud.
identityNamespaces: []
# The access providers of ClusterProfiles, each with a name and an execConfig. Mount their programs with volumes.
clusterProfileProviders: []
# Where the gates of stages are asked.
prometheus:
  url: ""
  # A file in the Pod with a bearer token, such as its service account's.
  tokenFile: ""
# More flags of `outfitter run`, such as --allow-cross-namespace.
extraArgs: []
env: []
# For kubeconfig files, credential plugins and KCL modules.
volumes: []
volumeMounts: []
# Mounted at /tmp. It holds downloaded KCL modules, and each Git fetch takes up to 256 MiB of it while it runs.
temporaryVolume:
  sizeLimit: 2Gi

resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    # Each of the two renderers may take 768 MiB, and a chart that does must not end the daemon.
    memory: 2Gi

serviceAccount:
  annotations: {}
podAnnotations: {}
# Azure's workload identity needs azure.workload.identity/use: "true".
podLabels: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

# Needs the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
