#!/usr/bin/env bash
# Installs the committed source in each way that users do, and runs the demo outside the checkout.
set -euo pipefail
python=$1
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" source
"$python" -m build --outdir dist source >/dev/null
for file in tests/conftest.py CHANGELOG.md; do tar -tzf dist/*.tar.gz | grep "$file" >/dev/null; done

check() {
  local compiled=$1 requirement=$2
  echo "$requirement: COMPILED should be $compiled"
  "$python" -m venv --clear venv
  venv/bin/pip install --quiet --disable-pip-version-check --no-cache-dir "$requirement"
  venv/bin/python -c "import tickwell; assert tickwell.COMPILED is $compiled"
  venv/bin/python -m tickwell --timers 10000 --seconds 0.5 >/dev/null
  venv/bin/tickwell schema | grep "CREATE TABLE" >/dev/null
}

check True dist/*.whl
venv/bin/pip install --quiet --disable-pip-version-check "$(echo dist/*.whl)[postgres,redis,prometheus,otel]"
venv/bin/python - <<'PYTHON'
import tickwell

for url in "postgresql://localhost/app", "redis://localhost":
    tickwell.claims.from_url(url)  # This imports the driver, and does not connect.
with tickwell.ScheduledExecutor() as executor:
    tickwell.prometheus.instrument(executor)
    tickwell.otel.instrument(executor)
PYTHON
check True dist/*.tar.gz
CC=no-such-compiler check False dist/*.tar.gz
check True "git+file://$checkout"
