#!/usr/bin/env bash
# Install the real peers and servers that the tests talk to. Without them those tests skip, or fail under CI=true.
set -euo pipefail
packages=(
    chromium dcmtk dicom3tools orthanc orthanc-dicomweb poppler-utils postgresql rabbitmq-server redis-server rsyslog
    rsyslog-openssl
)
command -v npm >/dev/null || packages+=(npm)

if ! dpkg --status "${packages[@]}" >/dev/null 2>&1; then
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
    else
        echo "Some tests will be skipped. On Debian or Ubuntu, enable them with: sudo apt-get install ${packages[*]}"
    fi
fi

# The OpenID Connect provider, at the releases that its lock file pins.
cd "$(dirname "$0")/interop/provider"
if command -v npm >/dev/null && ! [ node_modules/.package-lock.json -nt package-lock.json ]; then
    npm ci --ignore-scripts --no-audit --no-fund --loglevel error
fi
