# Each target sets up all it needs, in $(VENV). Choose another Python with PYTHON=python3.14.
PYTHON ?= python3
VENV ?= .venv
PYTHONS ?= python3.11 python3.12 python3.13 python3.14 python3.14t python3.15
FORMS := compiled pure

RUN := $(VENV)/bin/python
PIP := $(RUN) -m pip --quiet --disable-pip-version-check
PYTEST := $(RUN) -m pytest -q --numprocesses 4 --dist worksteal
SOURCE := $(shell find src/tickwell -type f -not -name '*.pyc') pyproject.toml setup.py
# Tests run against installed wheels, one for each form, never against src.
INSTALLED := $(FORMS:%=$(VENV)/forms/%/.installed)
with_form = PYTHONPATH=$(abspath $(VENV))/forms/$(1) TICKWELL_FORM=$(1)

.PHONY: demo test lint suite test-all test-lowest test-install stress bench clean $(FORMS:%=suite-%)

demo: $(VENV)/forms/default/.installed
	@$(call with_form,default) $(RUN) -m tickwell $(ARGS)

test: lint suite

lint: $(VENV)/.lint $(VENV)/.test
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	PYTHONPATH=src $(VENV)/bin/lint-imports --no-cache

suite: $(FORMS:%=suite-%)

suite-pure: MARKS := and not one_form
$(FORMS:%=suite-%): suite-%: $(VENV)/forms/%/.installed $(VENV)/.test
	$(call with_form,$*) $(PYTEST) -m 'not stress $(MARKS)' $(ARGS)

test-all:
	@for python in $(PYTHONS); do \
	  if $$python -c '' 2>/dev/null; then \
	    $(MAKE) suite PYTHON=$$python VENV=.venv-$$(basename $$python) || exit 1; \
	  else echo "Skipping $$python, which is not installed"; fi; \
	done

# Each "name>=version" in pyproject.toml becomes "name==version", for the build too.
test-lowest:
	@mkdir -p .venv-lowest
	grep -oE '[A-Za-z-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' | sort -u > .venv-lowest/pins.txt
	PIP_CONSTRAINT=$(abspath .venv-lowest/pins.txt) \
	PIP_BUILD_CONSTRAINT=$(abspath .venv-lowest/pins.txt) $(MAKE) suite VENV=.venv-lowest

test-install: $(VENV)/.made
	$(PIP) install build
	tests/install.sh $(abspath $(RUN))

stress: $(INSTALLED) $(VENV)/.test
	$(call with_form,compiled) $(PYTEST) -m stress
	$(call with_form,pure) $(PYTEST) -m 'stress and not one_form'
	$(call with_form,compiled) $(RUN) tests/search/stress.py --operations 30000000 $(ARGS)
	$(call with_form,pure) $(RUN) tests/search/stress.py $(ARGS)

bench: $(INSTALLED) $(VENV)/.bench
	@$(RUN) bench/run.py $(ARGS)

clean:
	rm -rf .venv .venv-* build dist src/*.egg-info

$(VENV)/.made: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'pip>=25.3' cronsim
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.made
	$(PIP) install --group $*
	@touch $@

$(VENV)/forms/%/.installed: $(SOURCE) $(VENV)/.made
	@echo "Building tickwell ($*)"
	@rm -rf $(@D) build/$*/lib*
	TICKWELL_BUILD=$(filter-out default,$*) $(PIP) install --no-deps --target $(@D) .
	@touch $@
