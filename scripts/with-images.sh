#!/usr/bin/env bash
# Builds the agent's image and the test services' image, then runs a command with a Docker engine that holds them.
#
# With an engine at hand, that is `docker build`. Without one, and without any registry, it bootstraps Debian from
# apt's mirror, builds with buildah, and runs the command beside a private engine in a network namespace of its own.
set -euo pipefail
cd "$(dirname "$0")/.."

services=tests/system/packaging/docker

if docker info >/dev/null 2>&1; then
    docker build --tag headrace .
    docker build --tag headrace-test-services "$services"
    exec "$@"
fi

if ((EUID != 0)); then
    echo "No Docker engine answers. Start one, or run this as root to use a private one." >&2
    exit 1
fi
scripts/install-packages.sh docker.io buildah debootstrap iproute2 iptables

cache=${XDG_CACHE_HOME:-$HOME/.cache}/headrace/docker
base=localhost/debian-bootstrapped
export BUILDAH_ISOLATION=chroot DOCKER_CONFIG=$cache/client
mkdir -p "$DOCKER_CONFIG/cli-plugins"
echo '{}' >"$DOCKER_CONFIG/config.json"
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

if ! docker compose version >/dev/null 2>&1; then
    if ! command -v micromamba >/dev/null; then
        echo "Docker Compose 2.24 or later is missing. Install it, or install micromamba, which can fetch it." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$cache/compose" --channel conda-forge 'docker-compose>=2.24,<3'
    ln -sf "$cache/compose/bin/docker-compose" "$DOCKER_CONFIG/cli-plugins/"
fi

buildah() { command buildah --root "$cache/images" "$@"; }

if ! buildah inspect --type image "$base" >/dev/null 2>&1; then
    # shellcheck disable=SC2016 # apt expands $(REPO_URI)
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    debootstrap --variant=minbase bookworm "$work/base" ${mirror:+"$mirror"}
    rm -rf "$work"/base/var/cache/apt/archives/*.deb
    # A package mirror may need a certificate authority that this host trusts.
    mkdir -p "$work/base/usr/local/share"
    cp -rL /usr/local/share/ca-certificates "$work/base/usr/local/share/"
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$work/base" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm --format docker "$container" "$base"
fi

build() {
    # Only Docker's image format keeps a HEALTHCHECK.
    buildah build --layers --format docker --build-arg "BASE=$base" --tag "$1" "$2"
    buildah push --quiet "$1" "docker-archive:$work/$1.tar:docker.io/library/$1:latest"
}
build headrace .
build headrace-test-services "$services"
buildah rmi --prune >/dev/null

unshare --net --mount scripts/private-engine.sh "$work" "$@"
