#!/usr/bin/env bash
# Installs missing build tools, and runs the tests. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

cargo_release test "$@"
