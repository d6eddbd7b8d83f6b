# Three servers on a Postgres of your own, which record the cluster that they run in. First:
#
#   nomad var put nomad/jobs/annals database_url=… master_key=… nomad_token=…
variable "image" {
  type        = string
  description = "Built from the Dockerfile"
}

variable "nomad_address" {
  type        = string
  description = "As the containers reach it"
}

job "annals" {
  group "servers" {
    count = 3

    # The others serve meanwhile, and one of them takes over the recording.
    update {
      max_parallel = 1
    }

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      port "http" {}
    }

    service {
      name     = "annals"
      provider = "nomad"
      port     = "http"

      # It fails while Postgres is away, which no restart mends.
      check {
        type     = "http"
        path     = "/v1/health"
        interval = "2s"
        timeout  = "2s"
      }
    }

    task "annals" {
      driver       = "docker"
      kill_timeout = "30s"

      config {
        image = var.image
        ports = ["http"]
      }

      env {
        ANNALS_LISTEN     = "0.0.0.0:${NOMAD_PORT_http}"
        ANNALS_ACL        = "true"
        ANNALS_NOMAD      = "prod=${var.nomad_address}"
        ANNALS_LOG_FORMAT = "json"
      }

      template {
        destination = "secrets/environment"
        env         = true
        data        = <<-END
          {{ with nomadVar "nomad/jobs/annals" }}
          ANNALS_DATABASE_URL={{ .database_url.Value | toJSON }}
          ANNALS_MASTER_KEY={{ .master_key }}
          NOMAD_TOKEN={{ .nomad_token }}
          {{ end }}
        END
      }

      resources {
        cpu    = 1000
        memory = 768
      }
    }
  }
}
