# The Blueprints that need no applying. One that is stored under the same name takes their place.
snapshot:
  actions:
    backup:
      phases:
        - {name: save, func: Snapshot, args: {path: '{{ index .Options "path" }}'}}
        - {name: verify, func: Verify, args: {path: "{{ .Phases.save.Output.path }}"}}
      outputArtifacts:
        snapshot:
          keyValue:
            path: "{{ .Phases.save.Output.path }}"
            url: "{{ .Phases.save.Output.url }}"
            position: "{{ .Phases.save.Output.position }}"
            hash: "{{ .Phases.save.Output.hash }}"
    verify:
      inputArtifactNames: [snapshot]
      phases:
        - {name: verify, func: Verify, args: {path: "{{ .ArtifactsIn.snapshot.KeyValue.path }}"}}
    restore:
      inputArtifactNames: [snapshot]
      phases:
        - {name: restore, func: Restore, args: {path: "{{ .ArtifactsIn.snapshot.KeyValue.path }}"}}
    delete:
      inputArtifactNames: [snapshot]
      phases:
        - {name: delete, func: LocationDelete, args: {artifact: "{{ .ArtifactsIn.snapshot.KeyValue.path }}"}}

export:
  actions:
    export:
      phases:
        - name: export
          func: Export
          args:
            path: '{{ index .Options "path" }}'
            format: '{{ index .Options "format" }}'
            query: '{{ index .Options "query" }}'
      outputArtifacts:
        export:
          keyValue:
            path: "{{ .Phases.export.Output.path }}"
            url: "{{ .Phases.export.Output.url }}"
            events: "{{ .Phases.export.Output.events }}"
    delete:
      inputArtifactNames: [export]
      phases:
        - {name: delete, func: LocationDelete, args: {artifact: "{{ .ArtifactsIn.export.KeyValue.path }}"}}

log:
  actions:
    archive:
      phases:
        - name: archive
          func: Archive
          args:
            olderThan: '{{ index .Options "olderThan" }}'
            through: '{{ index .Options "through" }}'
            keepSize: '{{ index .Options "keepSize" }}'
    prune:
      phases:
        - name: prune
          func: Prune
          args:
            olderThan: '{{ index .Options "olderThan" }}'
            through: '{{ index .Options "through" }}'
            keepSize: '{{ index .Options "keepSize" }}'
            discard: '{{ index .Options "discard" }}'
    verify:
      phases:
        - {name: verify, func: Verify}
