PYTHON ?= python3
BIN := .venv/bin

# Without a uv on PATH, pip installs one into the checkout.
LOCAL_UV := .uv/bin/uv
UV := $(if $(shell command -v uv),uv,$(LOCAL_UV))
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt

# Passed through the environment, so that neither make nor the shell expands the path.
override PHOTOS := $(value PHOTOS)
export PHOTOS

.PHONY: run test test-fast lint

run: .venv/installed
	@$(BIN)/unsal run $${PHOTOS:+"$$PHOTOS"}

# In collection order, which starts the integration tests first. The libraries' bytecode and numba's kernels are
# compiled beforehand, or the first test of each process would compile them at the same time.
test: .venv/installed-dev
	$(BIN)/pytest --quiet tests/handcrafted/test_maps_version.py
	$(BIN)/pytest --collect-only --quiet --quiet >/dev/null
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

test-fast: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup -m "not integration"

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip runs outside the checkout, where pyenv does not ask for the interpreter of .python-version.
$(LOCAL_UV):
	@echo "Installing uv into .uv"
	@cd / && $(PYTHON) -m pip install --quiet --quiet --disable-pip-version-check --target "$(CURDIR)/.uv" uv

# uv finds or downloads the interpreter of .python-version.
.venv/created: .python-version | $(filter $(LOCAL_UV),$(UV))
	@$(UV) venv --quiet --allow-existing .venv
	@touch $@

.venv/installed: .venv/created pyproject.toml constraints.txt | $(filter $(LOCAL_UV),$(UV))
	@echo "Installing unsal into .venv"
	@$(INSTALL) --editable .
	@touch $@

# PySODMetrics and label-studio-sdk are test oracles. Their dependencies would install a second OpenCV.
.venv/installed-dev: .venv/installed
	@echo "Installing the development tools into .venv"
	@$(INSTALL) --editable ".[dev]"
	@$(INSTALL) --no-deps pysodmetrics label-studio-sdk
	@touch $@
