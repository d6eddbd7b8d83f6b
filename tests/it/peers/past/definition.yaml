apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kaches.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Cache, plural: kaches, shortNames: [kc], categories: [all]}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
      additionalPrinterColumns:
        - {name: Size, type: integer, jsonPath: .spec.size}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Shared, type: boolean, jsonPath: .spec.shared, priority: 1}
        - {name: Zones, type: string, jsonPath: .spec.zones, priority: 1}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
