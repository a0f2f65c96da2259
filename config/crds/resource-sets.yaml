---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterresourcesets.addons.cluster.x-k8s.io
spec:
  group: addons.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ClusterResourceSet
    plural: clusterresourcesets
    singular: clusterresourceset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].reason
      name: Reason
      type: string
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: Delivers the manifests in ConfigMaps and Secrets to the Clusters that its selector matches.
        properties:
          spec:
            description: Which sources go to which clusters, and how.
            properties:
              clusterSelector:
                description: Chooses among the Clusters of this namespace. It cannot be empty and cannot change.
                properties:
                  matchExpressions:
                    description: Further requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values that the label must have, or must not have.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must have exactly these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a valid label key
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: field is immutable
                  rule: self == oldSelf
                - message: selector must not be empty
                  rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
              resources:
                description: The ConfigMaps and Secrets of this namespace that hold the manifests.
                items:
                  description: A ConfigMap or Secret that holds manifests.
                  properties:
                    kind:
                      description: A Secret must have the type addons.cluster.x-k8s.io/resource-set.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The source's name, in this namespace.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              strategy:
                default: ApplyOnce
                description: |-
                  ApplyOnce creates each object and never touches it again. Reconcile applies a source again
                  whenever it changes. The strategy cannot change.
                enum:
                - ApplyOnce
                - Reconcile
                - ''
                type: string
                x-kubernetes-validations:
                - message: field is immutable
                  rule: (self == 'Reconcile') == (oldSelf == 'Reconcile')
            required:
            - clusterSelector
            type: object
          status:
            description: How far the set has been delivered.
            nullable: true
            properties:
              conditions:
                description: Whether the resources are applied, and whether the set is paused.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      nullable: true
                      type: string
                    observedGeneration:
                      description: The generation of the object that this condition describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, in one word.
                      nullable: true
                      type: string
                    severity:
                      description: Error, Warning or Info. Only conditions in Cluster API's older style have one.
                      nullable: true
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: What older versions of this API showed.
                nullable: true
                properties:
                  v1beta1:
                    description: The status in the style of v1beta1.
                    nullable: true
                    properties:
                      conditions:
                        description: The set's conditions in that version's style.
                        items:
                          description: One aspect of an object's state.
                          properties:
                            lastTransitionTime:
                              description: When the status last changed.
                              format: date-time
                              nullable: true
                              type: string
                            message:
                              description: The cause, for people.
                              nullable: true
                              type: string
                            observedGeneration:
                              description: The generation of the object that this condition describes.
                              format: int64
                              nullable: true
                              type: integer
                            reason:
                              description: The cause, in one word.
                              nullable: true
                              type: string
                            severity:
                              description: Error, Warning or Info. Only conditions in Cluster API's older style have one.
                              nullable: true
                              type: string
                            status:
                              description: True, False or Unknown.
                              type: string
                            type:
                              description: The aspect that this condition describes.
                              type: string
                          required:
                          - status
                          - type
                          type: object
                        type: array
                    type: object
                type: object
              observedGeneration:
                description: The last generation that was delivered without an error.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ClusterResourceSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].reason
      name: Reason
      type: string
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Delivers the manifests in ConfigMaps and Secrets to the Clusters that its selector matches.
        properties:
          spec:
            description: Which sources go to which clusters, and how.
            properties:
              clusterSelector:
                description: Chooses among the Clusters of this namespace. It cannot be empty and cannot change.
                properties:
                  matchExpressions:
                    description: Further requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values that the label must have, or must not have.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must have exactly these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a valid label key
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: field is immutable
                  rule: self == oldSelf
                - message: selector must not be empty
                  rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
              resources:
                description: The ConfigMaps and Secrets of this namespace that hold the manifests.
                items:
                  description: A ConfigMap or Secret that holds manifests.
                  properties:
                    kind:
                      description: A Secret must have the type addons.cluster.x-k8s.io/resource-set.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The source's name, in this namespace.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              strategy:
                default: ApplyOnce
                description: |-
                  ApplyOnce creates each object and never touches it again. Reconcile applies a source again
                  whenever it changes. The strategy cannot change.
                enum:
                - ApplyOnce
                - Reconcile
                - ''
                type: string
                x-kubernetes-validations:
                - message: field is immutable
                  rule: (self == 'Reconcile') == (oldSelf == 'Reconcile')
            required:
            - clusterSelector
            type: object
          status:
            description: How far the set has been delivered.
            nullable: true
            properties:
              conditions:
                description: Whether the resources are applied, and whether the set is paused.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      nullable: true
                      type: string
                    observedGeneration:
                      description: The generation of the object that this condition describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, in one word.
                      nullable: true
                      type: string
                    severity:
                      description: Error, Warning or Info. Only conditions in Cluster API's older style have one.
                      nullable: true
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: What older versions of this API showed.
                nullable: true
                properties:
                  v1beta1:
                    description: The status in the style of v1beta1.
                    nullable: true
                    properties:
                      conditions:
                        description: The set's conditions in that version's style.
                        items:
                          description: One aspect of an object's state.
                          properties:
                            lastTransitionTime:
                              description: When the status last changed.
                              format: date-time
                              nullable: true
                              type: string
                            message:
                              description: The cause, for people.
                              nullable: true
                              type: string
                            observedGeneration:
                              description: The generation of the object that this condition describes.
                              format: int64
                              nullable: true
                              type: integer
                            reason:
                              description: The cause, in one word.
                              nullable: true
                              type: string
                            severity:
                              description: Error, Warning or Info. Only conditions in Cluster API's older style have one.
                              nullable: true
                              type: string
                            status:
                              description: True, False or Unknown.
                              type: string
                            type:
                              description: The aspect that this condition describes.
                              type: string
                          required:
                          - status
                          - type
                          type: object
                        type: array
                    type: object
                type: object
              observedGeneration:
                description: The last generation that was delivered without an error.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ClusterResourceSet
        type: object
    served: true
    storage: false
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].status
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="ResourcesApplied")].reason
      name: Reason
      type: string
    - jsonPath: .spec.strategy
      name: Strategy
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha4
    schema:
      openAPIV3Schema:
        description: Delivers the manifests in ConfigMaps and Secrets to the Clusters that its selector matches.
        properties:
          spec:
            description: Which sources go to which clusters, and how.
            properties:
              clusterSelector:
                description: Chooses among the Clusters of this namespace. It cannot be empty and cannot change.
                properties:
                  matchExpressions:
                    description: Further requirements on labels.
                    items:
                      description: A requirement on one label.
                      properties:
                        key:
                          description: The label's key.
                          maxLength: 317
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          description: How the label relates to the values.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values that the label must have, or must not have.
                          items:
                            maxLength: 63
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                      type: string
                    description: Labels that must have exactly these values.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: every key must be a valid label key
                      rule: self.all(key, key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$'))
                type: object
                x-kubernetes-map-type: atomic
                x-kubernetes-validations:
                - message: field is immutable
                  rule: self == oldSelf
                - message: selector must not be empty
                  rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions) > 0
              resources:
                description: The ConfigMaps and Secrets of this namespace that hold the manifests.
                items:
                  description: A ConfigMap or Secret that holds manifests.
                  properties:
                    kind:
                      description: A Secret must have the type addons.cluster.x-k8s.io/resource-set.
                      enum:
                      - Secret
                      - ConfigMap
                      type: string
                    name:
                      description: The source's name, in this namespace.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              strategy:
                default: ApplyOnce
                description: |-
                  ApplyOnce creates each object and never touches it again. Reconcile applies a source again
                  whenever it changes. The strategy cannot change.
                enum:
                - ApplyOnce
                - Reconcile
                - ''
                type: string
                x-kubernetes-validations:
                - message: field is immutable
                  rule: (self == 'Reconcile') == (oldSelf == 'Reconcile')
            required:
            - clusterSelector
            type: object
          status:
            description: How far the set has been delivered.
            nullable: true
            properties:
              conditions:
                description: Whether the resources are applied, and whether the set is paused.
                items:
                  description: One aspect of an object's state.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: The cause, for people.
                      nullable: true
                      type: string
                    observedGeneration:
                      description: The generation of the object that this condition describes.
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      description: The cause, in one word.
                      nullable: true
                      type: string
                    severity:
                      description: Error, Warning or Info. Only conditions in Cluster API's older style have one.
                      nullable: true
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: The aspect that this condition describes.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deprecated:
                description: What older versions of this API showed.
                nullable: true
                properties:
                  v1beta1:
                    description: The status in the style of v1beta1.
                    nullable: true
                    properties:
                      conditions:
                        description: The set's conditions in that version's style.
                        items:
                          description: One aspect of an object's state.
                          properties:
                            lastTransitionTime:
                              description: When the status last changed.
                              format: date-time
                              nullable: true
                              type: string
                            message:
                              description: The cause, for people.
                              nullable: true
                              type: string
                            observedGeneration:
                              description: The generation of the object that this condition describes.
                              format: int64
                              nullable: true
                              type: integer
                            reason:
                              description: The cause, in one word.
                              nullable: true
                              type: string
                            severity:
                              description: Error, Warning or Info. Only conditions in Cluster API's older style have one.
                              nullable: true
                              type: string
                            status:
                              description: True, False or Unknown.
                              type: string
                            type:
                              description: The aspect that this condition describes.
                              type: string
                          required:
                          - status
                          - type
                          type: object
                        type: array
                    type: object
                type: object
              observedGeneration:
                description: The last generation that was delivered without an error.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ClusterResourceSet
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterresourcesetbindings.addons.cluster.x-k8s.io
spec:
  group: addons.cluster.x-k8s.io
  names:
    categories:
    - cluster-api
    kind: ClusterResourceSetBinding
    plural: clusterresourcesetbindings
    singular: clusterresourcesetbinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta2
    schema:
      openAPIV3Schema:
        description: Records which sources of which ClusterResourceSets have been applied to the Cluster of the same name.
        properties:
          spec:
            description: The records of one cluster.
            properties:
              bindings:
                description: One entry for each set.
                items:
                  description: The records of one set.
                  properties:
                    clusterResourceSetName:
                      description: The set's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resources:
                      description: One record for each source that was tried.
                      items:
                        description: The outcome of applying one source.
                        properties:
                          applied:
                            description: Whether every object of the source reached the cluster.
                            type: boolean
                          hash:
                            description: The SHA-256 of the source's values; absent if they could not be parsed.
                            maxLength: 256
                            minLength: 1
                            nullable: true
                            type: string
                          kind:
                            description: A Secret must have the type addons.cluster.x-k8s.io/resource-set.
                            enum:
                            - Secret
                            - ConfigMap
                            type: string
                          lastAppliedTime:
                            description: When this outcome was first seen.
                            format: date-time
                            nullable: true
                            type: string
                          name:
                            description: The source's name, in this namespace.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - applied
                        - kind
                        - name
                        type: object
                      maxItems: 100
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - clusterResourceSetName
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              clusterName:
                description: The Cluster that this binding describes. Once set, it cannot change.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: '!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName'
        required:
        - spec
        title: ClusterResourceSetBinding
        type: object
    served: true
    storage: true
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Records which sources of which ClusterResourceSets have been applied to the Cluster of the same name.
        properties:
          spec:
            description: The records of one cluster.
            properties:
              bindings:
                description: One entry for each set.
                items:
                  description: The records of one set.
                  properties:
                    clusterResourceSetName:
                      description: The set's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resources:
                      description: One record for each source that was tried.
                      items:
                        description: The outcome of applying one source.
                        properties:
                          applied:
                            description: Whether every object of the source reached the cluster.
                            type: boolean
                          hash:
                            description: The SHA-256 of the source's values; absent if they could not be parsed.
                            maxLength: 256
                            minLength: 1
                            nullable: true
                            type: string
                          kind:
                            description: A Secret must have the type addons.cluster.x-k8s.io/resource-set.
                            enum:
                            - Secret
                            - ConfigMap
                            type: string
                          lastAppliedTime:
                            description: When this outcome was first seen.
                            format: date-time
                            nullable: true
                            type: string
                          name:
                            description: The source's name, in this namespace.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - applied
                        - kind
                        - name
                        type: object
                      maxItems: 100
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - clusterResourceSetName
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              clusterName:
                description: The Cluster that this binding describes. Once set, it cannot change.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: '!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName'
        required:
        - spec
        title: ClusterResourceSetBinding
        type: object
    served: true
    storage: false
  - additionalPrinterColumns:
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha4
    schema:
      openAPIV3Schema:
        description: Records which sources of which ClusterResourceSets have been applied to the Cluster of the same name.
        properties:
          spec:
            description: The records of one cluster.
            properties:
              bindings:
                description: One entry for each set.
                items:
                  description: The records of one set.
                  properties:
                    clusterResourceSetName:
                      description: The set's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                    resources:
                      description: One record for each source that was tried.
                      items:
                        description: The outcome of applying one source.
                        properties:
                          applied:
                            description: Whether every object of the source reached the cluster.
                            type: boolean
                          hash:
                            description: The SHA-256 of the source's values; absent if they could not be parsed.
                            maxLength: 256
                            minLength: 1
                            nullable: true
                            type: string
                          kind:
                            description: A Secret must have the type addons.cluster.x-k8s.io/resource-set.
                            enum:
                            - Secret
                            - ConfigMap
                            type: string
                          lastAppliedTime:
                            description: When this outcome was first seen.
                            format: date-time
                            nullable: true
                            type: string
                          name:
                            description: The source's name, in this namespace.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - applied
                        - kind
                        - name
                        type: object
                      maxItems: 100
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - clusterResourceSetName
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-type: atomic
              clusterName:
                description: The Cluster that this binding describes. Once set, it cannot change.
                maxLength: 63
                minLength: 1
                nullable: true
                type: string
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterName
              message: field is immutable
              rule: '!has(oldSelf.clusterName) || has(self.clusterName) && self.clusterName == oldSelf.clusterName'
        required:
        - spec
        title: ClusterResourceSetBinding
        type: object
    served: true
    storage: false
