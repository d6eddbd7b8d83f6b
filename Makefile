# Each target installs what it needs, if that is missing. ARGS goes to the command that it runs.
.PHONY: run test test-peers test-heavy test-kubelet test-faults fuzz test-docker test-install lint bench

VENV := target/venv
HEAVY_VENV := target/heavy-venv
# The last release under the MPL.
NOMAD := target/nomad-1.6.3/bin/nomad
KUBERNETES := target/kubernetes-1.34.3/bin
WEED := target/seaweedfs-4.18/bin/weed
KUBELET := target/kubelet-1.34.3/bin/kubelet
HELM := target/helm-4.2.0/bin/helm
K9S := target/k9s-0.50.18/bin/k9s
# Formats, lints and type-checks the page. Nothing is built with it.
DENO := target/deno-2.8.0/bin/deno
# The benchmarks compare an import with that of this release.
RELEASE := f448aca
RELEASED := target/$(RELEASE)/target/release/annals
# Kanister's example manifests, which are no part of this repository.
KANISTER_EXAMPLES ?= ../shared/data/kanister
HAS_KANISTER := $(wildcard $(KANISTER_EXAMPLES))

WITH_KUBERNETES := ANNALS_TEST_KUBERNETES=$(abspath $(KUBERNETES)) ANNALS_TEST_HELM=$(abspath $(HELM))

# A server that is given a database needs no Postgres here.
OWN_DATABASE := $(ANNALS_DATABASE_URL)$(DATABASE_URL)$(findstring --database-url,$(ARGS))

run:
	@scripts/install cc $(if $(OWN_DATABASE),,postgres)
	cargo run --release --locked -- serve $(ARGS)

test:
	@scripts/install cc postgres openssl git
	cargo test --locked $(ARGS)

# The tests that need other real programs. A plain `cargo test` lists them as ignored.
test-peers: $(VENV)/installed $(NOMAD) $(KUBERNETES)/kube-apiserver $(HELM) $(WEED)
	@scripts/install cc postgres curl openssl chromedriver pgbouncer prometheus-alertmanager
	$(if $(HAS_KANISTER),,@echo "$(KANISTER_EXAMPLES) is absent, so the examples of Kanister are not tested: set KANISTER_EXAMPLES")
	ANNALS_TEST_PYTHON=$(abspath $(VENV))/bin/python ANNALS_TEST_NOMAD=$(abspath $(NOMAD)) \
		$(WITH_KUBERNETES) ANNALS_TEST_WEED=$(abspath $(WEED)) \
		KANISTER_EXAMPLES=$(abspath $(KANISTER_EXAMPLES)) \
		cargo test --locked --test it peers:: -- --ignored $(if $(HAS_KANISTER),,--skip kanister) $(ARGS)

# The tests whose peers are too large for every change: Spark, pandas, k9s and a kubelet.
# It also type-checks the example for Spark.
test-heavy: $(HEAVY_VENV)/installed $(K9S) test-kubelet
	@scripts/install cc postgres java tmux
	$(HEAVY_VENV)/bin/mypy --strict --cache-dir $(HEAVY_VENV)/mypy examples/spark.py
	ANNALS_TEST_PYTHON=$(abspath $(HEAVY_VENV))/bin/python ANNALS_TEST_K9S=$(abspath $(K9S)) \
		cargo test --locked --test it heavy:: -- --ignored $(ARGS)

# It needs root, and runs in a network of its own that has no route out.
test-kubelet: $(KUBERNETES)/kube-apiserver $(HELM) $(KUBELET)
	@scripts/install cc postgres curl openssl containerd runc ip busybox
	cargo test --locked --test it --no-run
	$(WITH_KUBERNETES) ANNALS_TEST_KUBELET=$(abspath $(dir $(KUBELET))..) \
		tests/peers/isolated cargo test --locked --offline --test it kubelet:: -- --ignored $(ARGS)

# Strikes three servers under load with each kind of fault. FAULTS=200 makes it a long run, and SEED another.
test-faults:
	@scripts/install cc postgres pgbouncer
	FAULTS=$(FAULTS) SEED=$(SEED) cargo test --locked --test it chaos:: -- --ignored --nocapture

# A hundred times what `make test` feeds the parsers. SEED makes another run.
fuzz:
	@scripts/install cc
	CASES=$(or $(CASES),200000) SEED=$(SEED) cargo test --locked --lib fuzz::

# The tests on a Postgres container, then the Dockerfile, the compose file, and the image as the chart runs it.
test-docker: $(KUBERNETES)/kube-apiserver $(HELM)
	@scripts/install cc postgres compose curl openssl
	ANNALS_TEST_DATABASE=container cargo test --locked --test it promises::
	scripts/check-compose
	docker build --quiet --tag annals-check-postgres --build-arg CARGO_PROFILE_RELEASE_OPT_LEVEL \
		$(if $(ANNALS_RUST_IMAGE),--build-arg RUST_IMAGE=$(ANNALS_RUST_IMAGE)) \
		--build-arg RUNTIME_IMAGE=$(or $(ANNALS_POSTGRES_IMAGE),postgres:17-bookworm) .
	$(WITH_KUBERNETES) ANNALS_TEST_IMAGE=annals-check-postgres cargo test --locked --test it image:: -- --ignored

# Installs annals outside the checkout, from git and from the packaged crate, and runs it.
test-install:
	@scripts/install cc postgres
	scripts/check-install $(ARGS)

lint: $(VENV)/installed $(DENO) $(HELM)
	@scripts/install cc shellcheck
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --no-default-features -- -D warnings
	@! grep -q '^name = "aws-lc' Cargo.lock || { echo "aws-lc is in Cargo.lock, beside ring: turn off the feature that brings it"; exit 1; }
	shellcheck $$(git grep -l '^#!/.*sh$$' -- scripts .ci tests)
	$(HELM) lint --quiet --strict deploy/chart
	$(HELM) lint --quiet --strict deploy/chart --values tests/data/chart/full-values.yaml
	$(VENV)/bin/ruff check --no-cache tests examples
	$(VENV)/bin/ruff format --no-cache --check tests examples
	$(VENV)/bin/mypy --strict --cache-dir $(VENV)/mypy tests examples
	cd src/http/ui && export DENO_NO_UPDATE_CHECK=1 && for step in "fmt --check" lint check; do $(abspath $(DENO)) $$step . || exit; done

bench: $(WEED) $(RELEASED)
	@scripts/install cc postgres curl chromedriver redis-server nats-server
	ANNALS_TEST_WEED=$(abspath $(WEED)) ANNALS_BENCH_RELEASE=$(abspath $(RELEASED)) cargo bench --locked $(ARGS)

$(RELEASED):
	@scripts/install cc git
	mkdir -p target/$(RELEASE)
	git archive $(RELEASE) | tar -x -C target/$(RELEASE)
	cd target/$(RELEASE) && cargo build --release --locked --target-dir target

$(VENV)/installed: tests/peers/requirements.txt
$(HEAVY_VENV)/installed: tests/peers/heavy-requirements.txt
$(VENV)/installed $(HEAVY_VENV)/installed:
	@scripts/install python
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	@touch $@

CONDA = $(firstword $(shell for name in micromamba mamba conda; do command -v $$name || true; done))

# Installs these packages so that the target is among their programs.
define from_conda_forge
@test -n "$(CONDA)" || { echo "$(1) come from conda-forge: install micromamba"; exit 1; }
$(CONDA) create --yes --quiet --prefix $(abspath $(@D)/..) --override-channels --channel conda-forge $(1)
endef

$(NOMAD):
	$(call from_conda_forge,nomad=1.6.3)

$(KUBERNETES)/kube-apiserver:
	$(call from_conda_forge,kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16)

$(KUBELET):
	$(call from_conda_forge,kubernetes-node=1.34.3 cni-plugins=1.3.0)

$(HELM):
	$(call from_conda_forge,kubernetes-helm=4.2.0)

$(WEED):
	$(call from_conda_forge,seaweedfs=4.18)

$(K9S):
	$(call from_conda_forge,k9s=0.50.18)

$(DENO):
	$(call from_conda_forge,deno=2.8.0)
