# Each target sets up all it needs, in $(VENV). Choose another Python with PYTHON=python3.14.
PYTHON ?= python3
VENV ?= .venv
PYTHONS ?= python3.11 python3.13 python3.14 python3.14t
FORMS := compiled pure

RUN := $(VENV)/bin/python
PIP := $(RUN) -m pip --quiet --disable-pip-version-check
SOURCE := $(shell find src/tickwell -type f -not -name '*.pyc') pyproject.toml setup.py
# Tests run against installed wheels, one for each form, never against src.
INSTALLED := $(FORMS:%=$(VENV)/forms/%/.installed)
with_form = PYTHONPATH=$(abspath $(VENV))/forms/$(1) TICKWELL_FORM=$(1)

.PHONY: demo test lint suite test-all stress bench clean $(FORMS:%=suite-%)

demo: $(VENV)/forms/default/.installed
	@$(call with_form,default) $(RUN) -m tickwell $(ARGS)

test: lint suite

lint: $(VENV)/.lint $(VENV)/.test
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

suite: $(FORMS:%=suite-%)

$(FORMS:%=suite-%): suite-%: $(VENV)/forms/%/.installed $(VENV)/.test $(VENV)/.lint
	$(call with_form,$*) $(RUN) -m pytest -q $(ARGS)

test-all:
	@for python in $(PYTHONS); do \
	  if $$python -c '' 2>/dev/null; then \
	    $(MAKE) suite PYTHON=$$python VENV=.venv-$$(basename $$python) || exit 1; \
	  else echo "Skipping $$python, which is not installed"; fi; \
	done

stress: $(INSTALLED)
	$(call with_form,compiled) $(RUN) tests/stress.py $(ARGS)
	$(call with_form,pure) $(RUN) tests/stress.py $(ARGS)

bench: $(INSTALLED) $(VENV)/.bench
	@$(RUN) bench/run.py $(ARGS)

clean:
	rm -rf .venv .venv-* build dist src/*.egg-info

$(VENV)/.made: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP) install 'pip>=25.1' cronsim
	@touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.made
	$(PIP) install --group $*
	@touch $@

$(VENV)/forms/%/.installed: $(SOURCE) $(VENV)/.made
	@echo "Building tickwell ($*)"
	@rm -rf $(@D) build/$*/lib*
	TICKWELL_BUILD=$(filter-out default,$*) $(PIP) install --no-deps --target $(@D) .
	@touch $@
