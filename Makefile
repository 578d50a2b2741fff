CARGO ?= cargo
BUILD_PACKAGES := gcc libc6-dev pkg-config libhwloc-dev libudev-dev
CLUSTER_PACKAGES := fish hwloc iproute2 nftables openssh-client openssh-server procps tcsh
CLUSTER_PACKAGES += libclang-dev libopenmpi-dev libpmix-dev openmpi-bin munge slurm-client slurmctld slurmd
CLUSTER_PACKAGES += gridengine-client gridengine-exec gridengine-master
PROFILE ?= release
BUILT := $(or $(CARGO_TARGET_DIR),target)/$(PROFILE:dev=debug)
CLASS ?= A
SUITES ?= launch messages collectives over_mpi node balance solvers farm calls commands
ROUNDS ?= 100
FULL_EVERY ?= 10
CLUSTER_ROUNDS ?= 0
JOBS ?= 1000
SEED ?= 0
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: soak check-features test-install test-cross bench bench-check bench-packages demo test test-cluster build-packages packages

# NAS EP on a simulated cluster of 4, 8, 12 and 16 cores.
demo: build-packages
	$(CARGO) build --profile $(PROFILE) --locked --bin ragtag --example nas_ep
	$(BUILT)/ragtag run --simulate 4,8,12,16 $(BUILT)/examples/nas_ep $(CLASS)

test: build-packages
	$(CARGO) test --locked

# Real ssh hosts, schedulers and MPIs in namespaces, which need root, and NFS in a virtual machine.
# ARGS can name some of the tests.
test-cluster: build-packages
	@$(MAKE) --no-print-directory packages PACKAGES='$(CLUSTER_PACKAGES)'
	tests/cluster/cross.sh s390x build --locked --bin ragtag --example nas_ep
	tests/cluster/mpi.sh prepare
	tests/cluster/nfs.sh setup
	$(CARGO) test --locked --test cluster \
	  $(if $(SUDO),--config 'target."cfg(unix)".runner="sudo -E"') -- --include-ignored $(ARGS)

# JOBS jobs with a fault each, from seed SEED on; ROUNDS of the suites; and CLUSTER_ROUNDS of test-cross
# and test-cluster. Any of these may be 0. The costliest tests run in one round of every FULL_EVERY.
soak: build-packages
	SOAK_JOBS=$(JOBS) SOAK_SEED=$(SEED) SOAK_ROUNDS=$(ROUNDS) SOAK_FULL_EVERY=$(FULL_EVERY) \
	  SOAK_CLUSTER_ROUNDS=$(CLUSTER_ROUNDS) \
	  $(CARGO) test --profile $(PROFILE) --locked --test soak -- \
	  --ignored --nocapture --quiet --test-threads=1 soak_

# ARGS goes to each of SUITES; benches/README.md has the options.
bench: bench-packages
	$(CARGO) bench --locked --no-fail-fast $(SUITES:%=--bench %) -- $(ARGS)

# Checks in a debug build that every benchmark runs and gets the right results.
bench-check: bench-packages
	$(CARGO) bench --locked --profile dev $(SUITES:%=--bench %) -- --quick
	$(CARGO) test --locked --bench in_process

bench-packages: build-packages
	@command -v mpicc >/dev/null || \
	  $(MAKE) --no-print-directory packages PACKAGES='openmpi-bin libopenmpi-dev'
	@$(if $(filter over_mpi,$(SUITES)),$(MAKE) --no-print-directory packages PACKAGES=libclang-dev)
	@$(if $(filter farm,$(SUITES)),$(MAKE) --no-print-directory packages PACKAGES=parallel)

# Jobs of x86-64, s390x and i686 ranks. It installs cross compilers and qemu.
test-cross: build-packages
	tests/cluster/cross.sh s390x build --locked --workspace --bins --example heat --example cg
	tests/cluster/cross.sh i686 build --locked --package mixed-rank
	$(CARGO) build --locked --workspace --bins --example heat --example cg
	$(CARGO) test --locked --test mixed -- --ignored

# Installs the command, and builds the README's program, from the packaged crate and from a git URL.
test-install: build-packages
	tests/install.sh

# Each set of features, without the dev-dependencies, whose features could hide a missing one.
check-features: build-packages
	@$(MAKE) --no-print-directory packages PACKAGES='libclang-dev libopenmpi-dev'
	$(CARGO) check --locked --no-default-features
	$(CARGO) check --locked --no-default-features --features mpi
	$(CARGO) check --locked
	$(CARGO) check --locked --all-features

# Asks pkg-config first, so that an hwloc from any source will do.
build-packages:
	@{ command -v cc && pkg-config --exists 'hwloc >= 2.5' libudev; } >/dev/null 2>&1 || \
	  $(MAKE) --no-print-directory packages PACKAGES='$(BUILD_PACKAGES)'

# Installs those of the Debian packages in PACKAGES that are missing.
packages:
	@missing=; \
	for package in $(PACKAGES); do \
	  dpkg-query -W -f '$${db:Status-Status}\n' $$package 2>/dev/null | grep -qx installed || \
	    missing="$$missing $$package"; \
	done; \
	[ -n "$$missing" ] || exit 0; \
	command -v apt-get >/dev/null || \
	  { echo "Install your system's equivalents of these Debian packages:$$missing" >&2; exit 1; }; \
	echo "Installing$$missing"; \
	$(SUDO) apt-get update -qq && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $$missing
