#!/usr/bin/env bash
# Installs missing build tools, builds target/release/auditor, and runs the demo in target/demo.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/tools.sh

cargo_release run -- demo target/demo "$@"
