# Where `make install` puts the binaries. rustup has already put this on PATH.
BINDIR ?= $(if $(CARGO_HOME),$(CARGO_HOME),$(HOME)/.cargo)/bin
RELEASE := $(if $(CARGO_TARGET_DIR),$(CARGO_TARGET_DIR),target)/release

.PHONY: bench build demo dist install picture soak test

build:
	cargo build --release --workspace --locked

demo: build
	@"$(RELEASE)/gaterook" demo

dist: build
	rm -rf dist
	packaging/dist "$(RELEASE)" dist
	packaging/try dist

install: build
	install -d "$(BINDIR)"
	install "$(RELEASE)/gaterook" "$(RELEASE)/gaterookd" "$(BINDIR)"
	@case ":$$PATH:" in *":$(BINDIR):"*) ;; *) echo "Add $(BINDIR) to PATH, or pass another BINDIR." >&2 ;; esac

test:
	tests/with-tools cargo test --workspace --locked

soak:
	GATEROOK_SOAK=yes tests/with-tools cargo test --workspace --locked -- --nocapture soak::

# ONLY=peers runs one part.
bench: build
	PEERS=yes tests/with-tools cargo bench --workspace --locked --bench bench -- $(ONLY)

# The README's picture of the dashboard.
picture:
	cargo build --workspace --locked
	cargo bench --workspace --locked --profile dev --bench picture >docs/dashboard.svg
