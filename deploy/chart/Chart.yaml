apiVersion: v2
name: outfitter
description: Distributes addons from a Kubernetes management cluster to its workload clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
