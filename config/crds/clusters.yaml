---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.x-k8s.io
spec:
  group: cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: Cluster
    plural: clusters
    shortNames:
    - cl
    singular: cluster
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: A workload cluster. Its kubeconfig is under the key `value` of the Secret `<name>-kubeconfig`.
        properties:
          spec:
            description: What is asked of the cluster. Fields that Outfitter does not know are kept.
            properties:
              paused:
                description: Nothing is delivered to a paused cluster.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Free for other controllers; Outfitter neither reads nor writes it.
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        title: Cluster
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: the name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: A workload cluster. Its kubeconfig is under the key `value` of the Secret `<name>-kubeconfig`.
        properties:
          spec:
            description: What is asked of the cluster. Fields that Outfitter does not know are kept.
            properties:
              paused:
                description: Nothing is delivered to a paused cluster.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Free for other controllers; Outfitter neither reads nor writes it.
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        title: Cluster
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: the name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha4
    schema:
      openAPIV3Schema:
        description: A workload cluster. Its kubeconfig is under the key `value` of the Secret `<name>-kubeconfig`.
        properties:
          spec:
            description: What is asked of the cluster. Fields that Outfitter does not know are kept.
            properties:
              paused:
                description: Nothing is delivered to a paused cluster.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            description: Free for other controllers; Outfitter neither reads nor writes it.
            nullable: true
            type: object
            x-kubernetes-preserve-unknown-fields: true
        title: Cluster
        type: object
        x-kubernetes-preserve-unknown-fields: true
        x-kubernetes-validations:
        - message: the name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: false
    subresources:
      status: {}
