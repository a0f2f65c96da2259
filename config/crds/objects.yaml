---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: objects.kubernetes.crossplane.io
spec:
  group: kubernetes.crossplane.io
  names:
    categories:
    - crossplane
    - managed
    - kubernetes
    kind: Object
    plural: objects
    singular: object
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.forProvider.manifest.kind
      name: KIND
      type: string
    - jsonPath: .spec.forProvider.manifest.apiVersion
      name: APIVERSION
      priority: 1
      type: string
    - jsonPath: .spec.forProvider.manifest.metadata.name
      name: METANAME
      priority: 1
      type: string
    - jsonPath: .spec.forProvider.manifest.metadata.namespace
      name: METANAMESPACE
      priority: 1
      type: string
    - jsonPath: .spec.providerConfigRef.name
      name: PROVIDERCONFIG
      type: string
    - jsonPath: .status.conditions[?(@.type=='Synced')].status
      name: SYNCED
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1alpha2
    schema:
      openAPIV3Schema:
        description: Keeps one manifest, the target, in the cluster that a config points to.
        properties:
          spec:
            description: What is to be kept where, and how.
            properties:
              connectionDetails:
                description: Values to copy from the target's cluster into the connection Secret.
                items:
                  description: A value of any resource in the target's cluster.
                  properties:
                    apiVersion:
                      type: string
                    fieldPath:
                      description: The value's path. What is under `data` in a Secret is decoded.
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    resourceVersion:
                      description: Without effect.
                      nullable: true
                      type: string
                    toConnectionSecretKey:
                      description: The value's key in the connection Secret.
                      type: string
                    uid:
                      description: Without effect.
                      nullable: true
                      type: string
                  type: object
                type: array
              deletionPolicy:
                default: Delete
                description: Whether the target goes with the Object, when managementPolicies is `*`.
                enum:
                - Orphan
                - Delete
                type: string
              forProvider:
                description: The target.
                properties:
                  deletionPropagationPolicy:
                    default: Background
                    description: What becomes of the target's dependants when it is deleted.
                    enum:
                    - Orphan
                    - Background
                    - Foreground
                    type: string
                  manifest:
                    description: Any Kubernetes object. Without a name, it takes the Object's.
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - manifest
                type: object
              managementPolicies:
                default:
                - '*'
                description: What may be done to the target. An empty list pauses the Object.
                items:
                  enum:
                  - Observe
                  - Create
                  - Update
                  - Delete
                  - LateInitialize
                  - '*'
                  type: string
                type: array
              managementPolicy:
                description: The older form of managementPolicies. If both are set, only what both allow is done.
                enum:
                - Default
                - ObserveCreateUpdate
                - ObserveDelete
                - Observe
                - null
                nullable: true
                type: string
              providerConfigRef:
                default:
                  name: default
                description: The config that says how to reach the cluster.
                properties:
                  name:
                    description: The config's name.
                    type: string
                  policy:
                    description: Accepted, and without effect.
                    nullable: true
                    properties:
                      resolution:
                        nullable: true
                        type: string
                      resolve:
                        nullable: true
                        type: string
                    type: object
                required:
                - name
                type: object
              providerRef:
                description: Accepted from v1alpha1, and without effect.
                nullable: true
                properties:
                  kind:
                    description: ClusterProviderConfig, or ProviderConfig for one in this namespace.
                    nullable: true
                    type: string
                  name:
                    description: The config's name.
                    type: string
                  policy:
                    description: Accepted, and without effect.
                    nullable: true
                    properties:
                      resolution:
                        nullable: true
                        type: string
                      resolve:
                        nullable: true
                        type: string
                    type: object
                required:
                - name
                type: object
              readiness:
                description: When the Object counts as ready.
                nullable: true
                properties:
                  celQuery:
                    description: A CEL expression over `object`, the live target, that yields true when it is ready.
                    type: string
                  policy:
                    default: SuccessfulCreate
                    description: Ready once the target is up to date; or by its Ready condition, by all of its conditions, or by a query.
                    enum:
                    - SuccessfulCreate
                    - DeriveFromObject
                    - AllTrue
                    - DeriveFromCelQuery
                    type: string
                type: object
                x-kubernetes-validations:
                - message: celQuery must be set if policy is DeriveFromCelQuery
                  rule: self.policy != 'DeriveFromCelQuery' || has(self.celQuery) && size(self.celQuery) > 0
              references:
                description: Resources on the management cluster to wait for, or to copy values from.
                items:
                  description: One reference. If it has both kinds, patchesFrom counts.
                  properties:
                    dependsOn:
                      description: Waits for the resource to exist.
                      nullable: true
                      properties:
                        apiVersion:
                          default: kubernetes.crossplane.io/v1alpha1
                          description: An Object is read in its stored version, whichever is named here.
                          type: string
                        kind:
                          default: Object
                          description: The resource's kind.
                          type: string
                        name:
                          description: The resource's name.
                          type: string
                        namespace:
                          description: Needed if the kind is namespaced.
                          type: string
                      required:
                      - name
                      type: object
                    patchesFrom:
                      description: Waits for a value of the resource, and copies it into the manifest.
                      nullable: true
                      properties:
                        apiVersion:
                          default: kubernetes.crossplane.io/v1alpha1
                          description: An Object is read in its stored version, whichever is named here.
                          type: string
                        fieldPath:
                          description: The value's path from the resource's root, such as `data.key` or `spec.ports[0].port`.
                          type: string
                        kind:
                          default: Object
                          description: The resource's kind.
                          type: string
                        name:
                          description: The resource's name.
                          type: string
                        namespace:
                          description: Needed if the kind is namespaced.
                          type: string
                      required:
                      - fieldPath
                      - name
                      type: object
                    toFieldPath:
                      description: Where in the manifest the value goes. The default is the fieldPath that it came from.
                      nullable: true
                      type: string
                  type: object
                type: array
              watch:
                default: false
                description: React at once to changes of the target and of the references, and not only at the next poll.
                type: boolean
              writeConnectionSecretToRef:
                description: The Secret on the management cluster that receives the connection details.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - name
                - namespace
                type: object
            required:
            - forProvider
            type: object
          status:
            description: What was last seen.
            nullable: true
            properties:
              atProvider:
                description: The target's cluster's side.
                nullable: true
                properties:
                  manifest:
                    description: The live target.
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              conditions:
                description: Ready and Synced.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: Never written; the Synced condition has the generation.
                format: int64
                nullable: true
                type: integer
              references:
                description: Where each reference stands, in order.
                items:
                  properties:
                    apiVersion:
                      default: kubernetes.crossplane.io/v1alpha1
                      description: An Object is read in its stored version, whichever is named here.
                      type: string
                    kind:
                      default: Object
                      description: The resource's kind.
                      type: string
                    message:
                      description: Why it is not Ready.
                      type: string
                    name:
                      description: The resource's name.
                      type: string
                    namespace:
                      description: Needed if the kind is namespaced.
                      type: string
                    status:
                      description: 'NotReady: it exists, but is not ready or lacks the field. Unknown: it cannot be read.'
                      enum:
                      - Ready
                      - NotReady
                      - NotFound
                      - Unknown
                      type: string
                  required:
                  - name
                  - status
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.forProvider.manifest.kind
      name: KIND
      type: string
    - jsonPath: .spec.forProvider.manifest.apiVersion
      name: APIVERSION
      priority: 1
      type: string
    - jsonPath: .spec.forProvider.manifest.metadata.name
      name: METANAME
      priority: 1
      type: string
    - jsonPath: .spec.forProvider.manifest.metadata.namespace
      name: METANAMESPACE
      priority: 1
      type: string
    - jsonPath: .spec.providerConfigRef.name
      name: PROVIDERCONFIG
      type: string
    - jsonPath: .status.conditions[?(@.type=='Synced')].status
      name: SYNCED
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps one manifest, the target, in the cluster that a config points to.
        properties:
          spec:
            description: What is to be kept where, and how.
            properties:
              connectionDetails:
                description: Values to copy from the target's cluster into the connection Secret.
                items:
                  description: A value of any resource in the target's cluster.
                  properties:
                    apiVersion:
                      type: string
                    fieldPath:
                      description: The value's path. What is under `data` in a Secret is decoded.
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    resourceVersion:
                      description: Without effect.
                      nullable: true
                      type: string
                    toConnectionSecretKey:
                      description: The value's key in the connection Secret.
                      type: string
                    uid:
                      description: Without effect.
                      nullable: true
                      type: string
                  type: object
                type: array
              deletionPolicy:
                default: Delete
                description: Whether the target goes with the Object, when managementPolicies is `*`.
                enum:
                - Orphan
                - Delete
                type: string
              forProvider:
                description: The target.
                properties:
                  deletionPropagationPolicy:
                    default: Background
                    description: What becomes of the target's dependants when it is deleted.
                    enum:
                    - Orphan
                    - Background
                    - Foreground
                    type: string
                  manifest:
                    description: Any Kubernetes object. Without a name, it takes the Object's.
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - manifest
                type: object
              managementPolicies:
                default:
                - '*'
                description: What may be done to the target. An empty list pauses the Object.
                items:
                  enum:
                  - Observe
                  - Create
                  - Update
                  - Delete
                  - LateInitialize
                  - '*'
                  type: string
                type: array
              managementPolicy:
                description: The older form of managementPolicies. If both are set, only what both allow is done.
                enum:
                - Default
                - ObserveCreateUpdate
                - ObserveDelete
                - Observe
                - null
                nullable: true
                type: string
              providerConfigRef:
                default:
                  name: default
                description: The config that says how to reach the cluster.
                properties:
                  name:
                    description: The config's name.
                    type: string
                  policy:
                    description: Accepted, and without effect.
                    nullable: true
                    properties:
                      resolution:
                        nullable: true
                        type: string
                      resolve:
                        nullable: true
                        type: string
                    type: object
                required:
                - name
                type: object
              providerRef:
                description: Accepted from v1alpha1, and without effect.
                nullable: true
                properties:
                  kind:
                    description: ClusterProviderConfig, or ProviderConfig for one in this namespace.
                    nullable: true
                    type: string
                  name:
                    description: The config's name.
                    type: string
                  policy:
                    description: Accepted, and without effect.
                    nullable: true
                    properties:
                      resolution:
                        nullable: true
                        type: string
                      resolve:
                        nullable: true
                        type: string
                    type: object
                required:
                - name
                type: object
              readiness:
                description: When the Object counts as ready.
                nullable: true
                properties:
                  celQuery:
                    description: A CEL expression over `object`, the live target, that yields true when it is ready.
                    type: string
                  policy:
                    default: SuccessfulCreate
                    description: Ready once the target is up to date; or by its Ready condition, by all of its conditions, or by a query.
                    enum:
                    - SuccessfulCreate
                    - DeriveFromObject
                    - AllTrue
                    - DeriveFromCelQuery
                    type: string
                type: object
                x-kubernetes-validations:
                - message: celQuery must be set if policy is DeriveFromCelQuery
                  rule: self.policy != 'DeriveFromCelQuery' || has(self.celQuery) && size(self.celQuery) > 0
              references:
                description: Resources on the management cluster to wait for, or to copy values from.
                items:
                  description: One reference. If it has both kinds, patchesFrom counts.
                  properties:
                    dependsOn:
                      description: Waits for the resource to exist.
                      nullable: true
                      properties:
                        apiVersion:
                          default: kubernetes.crossplane.io/v1alpha1
                          description: An Object is read in its stored version, whichever is named here.
                          type: string
                        kind:
                          default: Object
                          description: The resource's kind.
                          type: string
                        name:
                          description: The resource's name.
                          type: string
                        namespace:
                          description: Needed if the kind is namespaced.
                          type: string
                      required:
                      - name
                      type: object
                    patchesFrom:
                      description: Waits for a value of the resource, and copies it into the manifest.
                      nullable: true
                      properties:
                        apiVersion:
                          default: kubernetes.crossplane.io/v1alpha1
                          description: An Object is read in its stored version, whichever is named here.
                          type: string
                        fieldPath:
                          description: The value's path from the resource's root, such as `data.key` or `spec.ports[0].port`.
                          type: string
                        kind:
                          default: Object
                          description: The resource's kind.
                          type: string
                        name:
                          description: The resource's name.
                          type: string
                        namespace:
                          description: Needed if the kind is namespaced.
                          type: string
                      required:
                      - fieldPath
                      - name
                      type: object
                    toFieldPath:
                      description: Where in the manifest the value goes. The default is the fieldPath that it came from.
                      nullable: true
                      type: string
                  type: object
                type: array
              watch:
                default: false
                description: React at once to changes of the target and of the references, and not only at the next poll.
                type: boolean
              writeConnectionSecretToRef:
                description: The Secret on the management cluster that receives the connection details.
                nullable: true
                properties:
                  name:
                    type: string
                  namespace:
                    type: string
                required:
                - name
                - namespace
                type: object
            required:
            - forProvider
            type: object
          status:
            description: What was last seen.
            nullable: true
            properties:
              atProvider:
                description: The target's cluster's side.
                nullable: true
                properties:
                  manifest:
                    description: The live target.
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              conditions:
                description: Ready and Synced.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: Never written; the Synced condition has the generation.
                format: int64
                nullable: true
                type: integer
              references:
                description: Where each reference stands, in order.
                items:
                  properties:
                    apiVersion:
                      default: kubernetes.crossplane.io/v1alpha1
                      description: An Object is read in its stored version, whichever is named here.
                      type: string
                    kind:
                      default: Object
                      description: The resource's kind.
                      type: string
                    message:
                      description: Why it is not Ready.
                      type: string
                    name:
                      description: The resource's name.
                      type: string
                    namespace:
                      description: Needed if the kind is namespaced.
                      type: string
                    status:
                      description: 'NotReady: it exists, but is not ready or lacks the field. Unknown: it cannot be read.'
                      enum:
                      - Ready
                      - NotReady
                      - NotFound
                      - Unknown
                      type: string
                  required:
                  - name
                  - status
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Object
        type: object
    served: true
    storage: false
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providerconfigs.kubernetes.crossplane.io
spec:
  group: kubernetes.crossplane.io
  names:
    categories:
    - crossplane
    - provider
    - kubernetes
    kind: ProviderConfig
    plural: providerconfigs
    singular: providerconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .status.users
      name: USERS
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    - jsonPath: .spec.credentials.secretRef.name
      name: SECRET-NAME
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Says how to reach the cluster in which Objects keep their targets.
        properties:
          spec:
            description: How to reach the cluster.
            properties:
              credentials:
                description: The cluster's kubeconfig.
                properties:
                  env:
                    description: An environment variable of the daemon.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  fs:
                    description: A file that the daemon can read.
                    nullable: true
                    properties:
                      path:
                        type: string
                    required:
                    - path
                    type: object
                  secretRef:
                    description: A key of a Secret on the management cluster.
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - key
                    - name
                    - namespace
                    type: object
                  source:
                    description: Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
                    enum:
                    - None
                    - Secret
                    - InjectedIdentity
                    - Environment
                    - Filesystem
                    type: string
                required:
                - source
                type: object
              identity:
                description: 'Not supported: a config that has one is not Ready. Use a kubeconfig with an allowed exec plugin.'
                nullable: true
                properties:
                  env:
                    description: An environment variable of the daemon.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  fs:
                    description: A file that the daemon can read.
                    nullable: true
                    properties:
                      path:
                        type: string
                    required:
                    - path
                    type: object
                  secretRef:
                    description: A key of a Secret on the management cluster.
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - key
                    - name
                    - namespace
                    type: object
                  source:
                    description: Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
                    enum:
                    - None
                    - Secret
                    - InjectedIdentity
                    - Environment
                    - Filesystem
                    type: string
                  type:
                    type: string
                required:
                - source
                - type
                type: object
            required:
            - credentials
            type: object
          status:
            description: Whether the cluster answers, and who needs it.
            nullable: true
            properties:
              conditions:
                description: Ready, and Terminating while a deletion waits for users.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              users:
                description: How many Objects use this config. It cannot be deleted before they are.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ProviderConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: observedobjectcollections.kubernetes.crossplane.io
spec:
  group: kubernetes.crossplane.io
  names:
    categories:
    - crossplane
    - managed
    - kubernetes
    kind: ObservedObjectCollection
    plural: observedobjectcollections
    singular: observedobjectcollection
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.observeObjects.kind
      name: KIND
      type: string
    - jsonPath: .spec.observeObjects.apiVersion
      name: APIVERSION
      priority: 1
      type: string
    - jsonPath: .spec.providerConfigRef.name
      name: PROVIDERCONFIG
      type: string
    - jsonPath: .status.conditions[?(@.type=='Synced')].status
      name: SYNCED
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps an observe-only Object for each resource of a cluster that a selector matches.
        properties:
          spec:
            description: What to observe, and where.
            properties:
              objectTemplate:
                description: What each member gets.
                nullable: true
                properties:
                  metadata:
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              observeObjects:
                description: The resources to observe.
                properties:
                  apiVersion:
                    minLength: 1
                    type: string
                  kind:
                    minLength: 1
                    type: string
                  namespace:
                    description: Every namespace, if absent.
                    type: string
                  selector:
                    description: An empty selector matches everything.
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
                required:
                - apiVersion
                - kind
                - selector
                type: object
              providerConfigRef:
                default:
                  name: default
                description: The config that says how to reach the cluster.
                properties:
                  name:
                    description: The config's name.
                    type: string
                  policy:
                    description: Accepted, and without effect.
                    nullable: true
                    properties:
                      resolution:
                        nullable: true
                        type: string
                      resolve:
                        nullable: true
                        type: string
                    type: object
                required:
                - name
                type: object
            required:
            - observeObjects
            type: object
          status:
            description: Whether the members are in step.
            nullable: true
            properties:
              conditions:
                description: Ready and Synced, whatever the state of the members.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              membershipLabel:
                additionalProperties:
                  type: string
                description: The label that selects the members.
                type: object
              observedGeneration:
                description: Never written; the Synced condition has the generation.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ObservedObjectCollection
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: objects.kubernetes.m.crossplane.io
spec:
  group: kubernetes.m.crossplane.io
  names:
    categories:
    - crossplane
    - managed
    - kubernetes
    kind: Object
    plural: objects
    singular: object
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.forProvider.manifest.kind
      name: KIND
      type: string
    - jsonPath: .spec.forProvider.manifest.apiVersion
      name: APIVERSION
      priority: 1
      type: string
    - jsonPath: .spec.forProvider.manifest.metadata.name
      name: METANAME
      priority: 1
      type: string
    - jsonPath: .spec.forProvider.manifest.metadata.namespace
      name: METANAMESPACE
      priority: 1
      type: string
    - jsonPath: .spec.providerConfigRef.name
      name: PROVIDERCONFIG
      type: string
    - jsonPath: .status.conditions[?(@.type=='Synced')].status
      name: SYNCED
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps one manifest, the target, in the cluster that a config points to.
        properties:
          spec:
            description: What is to be kept where, and how.
            properties:
              connectionDetails:
                description: Values to copy from the target's cluster into the connection Secret.
                items:
                  description: A value of any resource in the target's cluster.
                  properties:
                    apiVersion:
                      type: string
                    fieldPath:
                      description: The value's path. What is under `data` in a Secret is decoded.
                      type: string
                    kind:
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    resourceVersion:
                      description: Without effect.
                      nullable: true
                      type: string
                    toConnectionSecretKey:
                      description: The value's key in the connection Secret.
                      type: string
                    uid:
                      description: Without effect.
                      nullable: true
                      type: string
                  type: object
                type: array
              forProvider:
                description: The target.
                properties:
                  deletionPropagationPolicy:
                    default: Background
                    description: What becomes of the target's dependants when it is deleted.
                    enum:
                    - Orphan
                    - Background
                    - Foreground
                    type: string
                  manifest:
                    description: Any Kubernetes object. Without a name, it takes the Object's.
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                required:
                - manifest
                type: object
              managementPolicies:
                default:
                - '*'
                description: What may be done to the target. An empty list pauses the Object.
                items:
                  enum:
                  - Observe
                  - Create
                  - Update
                  - Delete
                  - LateInitialize
                  - '*'
                  type: string
                type: array
              providerConfigRef:
                default:
                  kind: ClusterProviderConfig
                  name: default
                description: The config that says how to reach the cluster.
                properties:
                  kind:
                    description: ClusterProviderConfig, or ProviderConfig for one in this namespace.
                    nullable: true
                    type: string
                  name:
                    description: The config's name.
                    type: string
                required:
                - kind
                - name
                type: object
              readiness:
                description: When the Object counts as ready.
                nullable: true
                properties:
                  celQuery:
                    description: A CEL expression over `object`, the live target, that yields true when it is ready.
                    type: string
                  policy:
                    default: SuccessfulCreate
                    description: Ready once the target is up to date; or by its Ready condition, by all of its conditions, or by a query.
                    enum:
                    - SuccessfulCreate
                    - DeriveFromObject
                    - AllTrue
                    - DeriveFromCelQuery
                    type: string
                type: object
                x-kubernetes-validations:
                - message: celQuery must be set if policy is DeriveFromCelQuery
                  rule: self.policy != 'DeriveFromCelQuery' || has(self.celQuery) && size(self.celQuery) > 0
              references:
                description: Resources on the management cluster to wait for, or to copy values from.
                items:
                  description: One reference. If it has both kinds, patchesFrom counts.
                  properties:
                    dependsOn:
                      description: Waits for the resource to exist.
                      nullable: true
                      properties:
                        apiVersion:
                          default: kubernetes.m.crossplane.io/v1alpha1
                          description: An Object is read in its stored version, whichever is named here.
                          type: string
                        kind:
                          default: Object
                          description: The resource's kind.
                          type: string
                        name:
                          description: The resource's name.
                          type: string
                        namespace:
                          description: Needed if the kind is namespaced.
                          type: string
                      required:
                      - name
                      type: object
                    patchesFrom:
                      description: Waits for a value of the resource, and copies it into the manifest.
                      nullable: true
                      properties:
                        apiVersion:
                          default: kubernetes.m.crossplane.io/v1alpha1
                          description: An Object is read in its stored version, whichever is named here.
                          type: string
                        fieldPath:
                          description: The value's path from the resource's root, such as `data.key` or `spec.ports[0].port`.
                          type: string
                        kind:
                          default: Object
                          description: The resource's kind.
                          type: string
                        name:
                          description: The resource's name.
                          type: string
                        namespace:
                          description: Needed if the kind is namespaced.
                          type: string
                      required:
                      - fieldPath
                      - name
                      type: object
                    toFieldPath:
                      description: Where in the manifest the value goes. The default is the fieldPath that it came from.
                      nullable: true
                      type: string
                  type: object
                type: array
              watch:
                default: false
                description: React at once to changes of the target and of the references, and not only at the next poll.
                type: boolean
              writeConnectionSecretToRef:
                description: The Secret on the management cluster that receives the connection details.
                nullable: true
                properties:
                  name:
                    type: string
                required:
                - name
                type: object
            required:
            - forProvider
            type: object
          status:
            description: What was last seen.
            nullable: true
            properties:
              atProvider:
                description: The target's cluster's side.
                nullable: true
                properties:
                  manifest:
                    description: The live target.
                    type: object
                    x-kubernetes-embedded-resource: true
                    x-kubernetes-preserve-unknown-fields: true
                type: object
              conditions:
                description: Ready and Synced.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              observedGeneration:
                description: Never written; the Synced condition has the generation.
                format: int64
                nullable: true
                type: integer
              references:
                description: Where each reference stands, in order.
                items:
                  properties:
                    apiVersion:
                      default: kubernetes.crossplane.io/v1alpha1
                      description: An Object is read in its stored version, whichever is named here.
                      type: string
                    kind:
                      default: Object
                      description: The resource's kind.
                      type: string
                    message:
                      description: Why it is not Ready.
                      type: string
                    name:
                      description: The resource's name.
                      type: string
                    namespace:
                      description: Needed if the kind is namespaced.
                      type: string
                    status:
                      description: 'NotReady: it exists, but is not ready or lacks the field. Unknown: it cannot be read.'
                      enum:
                      - Ready
                      - NotReady
                      - NotFound
                      - Unknown
                      type: string
                  required:
                  - name
                  - status
                  type: object
                type: array
            type: object
        required:
        - spec
        title: Object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: providerconfigs.kubernetes.m.crossplane.io
spec:
  group: kubernetes.m.crossplane.io
  names:
    categories:
    - crossplane
    - provider
    - kubernetes
    kind: ProviderConfig
    plural: providerconfigs
    singular: providerconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .status.users
      name: USERS
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    - jsonPath: .spec.credentials.secretRef.name
      name: SECRET-NAME
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Says how to reach the cluster in which Objects keep their targets.
        properties:
          spec:
            description: How to reach the cluster.
            properties:
              credentials:
                description: The cluster's kubeconfig.
                properties:
                  env:
                    description: An environment variable of the daemon.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  fs:
                    description: A file that the daemon can read.
                    nullable: true
                    properties:
                      path:
                        type: string
                    required:
                    - path
                    type: object
                  secretRef:
                    description: A key of a Secret on the management cluster.
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - key
                    - name
                    - namespace
                    type: object
                  source:
                    description: Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
                    enum:
                    - None
                    - Secret
                    - InjectedIdentity
                    - Environment
                    - Filesystem
                    type: string
                required:
                - source
                type: object
              identity:
                description: 'Not supported: a config that has one is not Ready. Use a kubeconfig with an allowed exec plugin.'
                nullable: true
                properties:
                  env:
                    description: An environment variable of the daemon.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  fs:
                    description: A file that the daemon can read.
                    nullable: true
                    properties:
                      path:
                        type: string
                    required:
                    - path
                    type: object
                  secretRef:
                    description: A key of a Secret on the management cluster.
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - key
                    - name
                    - namespace
                    type: object
                  source:
                    description: Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
                    enum:
                    - None
                    - Secret
                    - InjectedIdentity
                    - Environment
                    - Filesystem
                    type: string
                  type:
                    type: string
                required:
                - source
                - type
                type: object
            required:
            - credentials
            type: object
          status:
            description: Whether the cluster answers, and who needs it.
            nullable: true
            properties:
              conditions:
                description: Ready, and Terminating while a deletion waits for users.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              users:
                description: How many Objects use this config. It cannot be deleted before they are.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ProviderConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterproviderconfigs.kubernetes.m.crossplane.io
spec:
  group: kubernetes.m.crossplane.io
  names:
    categories:
    - crossplane
    - provider
    - kubernetes
    kind: ClusterProviderConfig
    plural: clusterproviderconfigs
    singular: clusterproviderconfig
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .status.users
      name: USERS
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    - jsonPath: .spec.credentials.secretRef.name
      name: SECRET-NAME
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Says how to reach the cluster in which Objects keep their targets.
        properties:
          spec:
            description: How to reach the cluster.
            properties:
              credentials:
                description: The cluster's kubeconfig.
                properties:
                  env:
                    description: An environment variable of the daemon.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  fs:
                    description: A file that the daemon can read.
                    nullable: true
                    properties:
                      path:
                        type: string
                    required:
                    - path
                    type: object
                  secretRef:
                    description: A key of a Secret on the management cluster.
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - key
                    - name
                    - namespace
                    type: object
                  source:
                    description: Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
                    enum:
                    - None
                    - Secret
                    - InjectedIdentity
                    - Environment
                    - Filesystem
                    type: string
                required:
                - source
                type: object
              identity:
                description: 'Not supported: a config that has one is not Ready. Use a kubeconfig with an allowed exec plugin.'
                nullable: true
                properties:
                  env:
                    description: An environment variable of the daemon.
                    nullable: true
                    properties:
                      name:
                        type: string
                    required:
                    - name
                    type: object
                  fs:
                    description: A file that the daemon can read.
                    nullable: true
                    properties:
                      path:
                        type: string
                    required:
                    - path
                    type: object
                  secretRef:
                    description: A key of a Secret on the management cluster.
                    nullable: true
                    properties:
                      key:
                        type: string
                      name:
                        type: string
                      namespace:
                        type: string
                    required:
                    - key
                    - name
                    - namespace
                    type: object
                  source:
                    description: Where they come from. InjectedIdentity is the management cluster, as the daemon itself.
                    enum:
                    - None
                    - Secret
                    - InjectedIdentity
                    - Environment
                    - Filesystem
                    type: string
                  type:
                    type: string
                required:
                - source
                - type
                type: object
            required:
            - credentials
            type: object
          status:
            description: Whether the cluster answers, and who needs it.
            nullable: true
            properties:
              conditions:
                description: Ready, and Terminating while a deletion waits for users.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              users:
                description: How many Objects use this config. It cannot be deleted before they are.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ClusterProviderConfig
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: observedobjectcollections.kubernetes.m.crossplane.io
spec:
  group: kubernetes.m.crossplane.io
  names:
    categories:
    - crossplane
    - managed
    - kubernetes
    kind: ObservedObjectCollection
    plural: observedobjectcollections
    singular: observedobjectcollection
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.observeObjects.kind
      name: KIND
      type: string
    - jsonPath: .spec.observeObjects.apiVersion
      name: APIVERSION
      priority: 1
      type: string
    - jsonPath: .spec.providerConfigRef.name
      name: PROVIDERCONFIG
      type: string
    - jsonPath: .status.conditions[?(@.type=='Synced')].status
      name: SYNCED
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].status
      name: READY
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps an observe-only Object for each resource of a cluster that a selector matches.
        properties:
          spec:
            description: What to observe, and where.
            properties:
              objectTemplate:
                description: What each member gets.
                nullable: true
                properties:
                  metadata:
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                type: object
              observeObjects:
                description: The resources to observe.
                properties:
                  apiVersion:
                    minLength: 1
                    type: string
                  kind:
                    minLength: 1
                    type: string
                  namespace:
                    description: Every namespace, if absent.
                    type: string
                  selector:
                    description: An empty selector matches everything.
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
                required:
                - apiVersion
                - kind
                - selector
                type: object
              providerConfigRef:
                default:
                  kind: ClusterProviderConfig
                  name: default
                description: The config that says how to reach the cluster.
                properties:
                  kind:
                    description: ClusterProviderConfig, or ProviderConfig for one in this namespace.
                    nullable: true
                    type: string
                  name:
                    description: The config's name.
                    type: string
                required:
                - kind
                - name
                type: object
            required:
            - observeObjects
            type: object
          status:
            description: Whether the members are in step.
            nullable: true
            properties:
              conditions:
                description: Ready and Synced, whatever the state of the members.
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
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              membershipLabel:
                additionalProperties:
                  type: string
                description: The label that selects the members.
                type: object
              observedGeneration:
                description: Never written; the Synced condition has the generation.
                format: int64
                nullable: true
                type: integer
            type: object
        required:
        - spec
        title: ObservedObjectCollection
        type: object
        x-kubernetes-validations:
        - message: the name may have at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
