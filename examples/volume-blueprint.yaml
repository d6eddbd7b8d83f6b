# Backs up the first volume of a StatefulSet's first replica, while all are stopped, to the claim `backups` in its namespace.
# The option `image` names another image with sh and tar.
apiVersion: cr.kanister.io/v1alpha1
kind: Blueprint
metadata:
  name: volume
actions:
  backup:
    phases:
      - &stop
        name: stop
        func: ScaleWorkload
        timeout: 10m
        args: {replicas: 0}
      - name: dump
        func: PrepareData
        args:
          <<: &pod
            namespace: "{{ .StatefulSet.Namespace }}"
            image: '{{ index .Options "image" | default "busybox:1.37" }}'
            failOnError: true
            volumes:
              backups: /backups
              "{{ (index .Object.spec.volumeClaimTemplates 0).metadata.name }}-{{ .StatefulSet.Name }}-0": /data
          command:
            - sh
            - -ec
            - |
              tar -czf "/backups/$1" -C /data .
              echo "###Phase-output###: {\"key\": \"file\", \"value\": \"$1\"}"
            - sh
            - '{{ .StatefulSet.Name }}-{{ toDate "2006-01-02T15:04:05.999999999Z07:00" .Time | date "20060102-150405" }}.tar.gz'
    deferPhase: &start
      name: start
      func: ScaleWorkload
      timeout: 10m
      args:
        replicas: "{{ .Phases.stop.Output.originalReplicaCount }}"
    outputArtifacts:
      dump:
        keyValue:
          file: "{{ .Phases.dump.Output.file }}"

  restore:
    inputArtifactNames: [dump]
    phases:
      - *stop
      - name: load
        func: PrepareData
        args:
          <<: *pod
          command:
            - sh
            - -ec
            - |
              tar -tzf "/backups/$1" > /dev/null
              find /data -mindepth 1 -maxdepth 1 -exec rm -rf {} +
              tar -xzf "/backups/$1" -C /data
            - sh
            - "{{ .ArtifactsIn.dump.KeyValue.file }}"
    deferPhase: *start
