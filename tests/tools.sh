# shellcheck shell=bash
# Sourced at the top of the checkout. Root installs Debian's packages; anyone else unpacks them in target/tools.

tools=$PWD/target/tools
export PATH=$PATH:/usr/sbin:/sbin:$tools/usr/bin:$tools/usr/sbin:$tools/bin:$tools/sbin

# Each program, and the package that holds it.
declare -A packages=(
    [gcc]="gcc libc6-dev"
    [mosquitto]=mosquitto
    [mosquitto_pub]=mosquitto-clients
    [prometheus]=prometheus
    [promtool]=prometheus
    [mkfs.xfs]=xfsprogs
    [mkfs.ext4]=e2fsprogs
    [faketime]="faketime libfaketime"
    [systemd-analyze]=systemd
    [openssl]=openssl
    [socat]=socat
    [xxd]=xxd
    [jq]=jq
    [curl]=curl
    [mbpoll]=mbpoll
    [shellcheck]=shellcheck
)

has() { command -v "$1" >/dev/null; }

install_packages() {
    if ! has apt-get; then
        echo "Please install these, as this system has no apt-get: $*" >&2
        return 1
    elif [ "$(id -u)" = 0 ]; then
        echo "Installing with apt-get: $*"
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
    else
        unpack_packages "$@"
    fi
}

# With lists and a cache of its own, apt-get works out the missing libraries and needs no privilege.
unpack_packages() {
    echo "Unpacking in $tools, since this user is not root: $*"
    local apt=$tools/apt package
    local options=(-qq -o "Dir::State::Lists=$apt/lists" -o "Dir::Cache=$apt" -o Debug::NoLocking=true)
    mkdir -p "$apt/lists/partial" "$apt/archives/partial"
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install -y --download-only --reinstall --no-install-recommends "$@"
    for package in "$apt"/archives/*.deb; do dpkg -x "$package" "$tools"; done
    rm -r "$apt"
}

use_unpacked_libraries() {
    local folder
    for folder in "$tools"/{usr/,}lib/{*-linux-gnu*/,}{,systemd}; do
        if [ -d "$folder" ]; then export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder; fi
    done
}

install_toxiproxy() {
    local go=go minor
    has go || install_packages golang-go ca-certificates
    minor=$(go version | sed 's/.* go1\.\([0-9]*\).*/\1/')
    if [ "$minor" -lt 22 ]; then
        # An older Go cannot build Toxiproxy, but it can fetch and verify a newer Go, which is published as a module.
        local toolchain
        toolchain=golang.org/toolchain@v0.0.1-go1.22.12.linux-$(go env GOARCH)
        echo "Installing Go 1.22 in $tools/go"
        GOMODCACHE=$tools/go go mod download -modcacherw "$toolchain"
        chmod -R +x "$tools/go/$toolchain"/{bin,pkg/tool}
        go=$tools/go/$toolchain/bin/go
    fi
    echo "Installing Toxiproxy in $tools/toxiproxy"
    GOMODCACHE=$tools/go GOCACHE=$tools/go/build GOBIN=$tools/toxiproxy CGO_ENABLED=0 \
        env -u GOROOT "$go" install -modcacherw github.com/Shopify/toxiproxy/v2/cmd/server@v2.11.0
}

install_tools() {
    local program missing=()
    if ! has gcc && [ "$(id -u)" != 0 ]; then
        echo "Rust needs a C compiler to link, and only root can install one: apt-get install gcc libc6-dev" >&2
        return 1
    fi
    for program in "${!packages[@]}"; do
        has "$program" || read -ra missing <<<"${missing[*]} ${packages[$program]}"
    done
    [ -f /usr/include/modbus/modbus.h ] || [ -f "$tools/usr/include/modbus/modbus.h" ] || missing+=(libmodbus-dev libmodbus5)
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
    use_unpacked_libraries
    export TOXIPROXY_SERVER=${TOXIPROXY_SERVER:-$tools/toxiproxy/server}
    [ -x "$TOXIPROXY_SERVER" ] || install_toxiproxy
}

# What the group `backends` needs beyond install_tools.
install_backends() {
    local missing=()
    has influxd || missing+=(influxdb)
    has victoria-metrics || missing+=(victoria-metrics)
    # Debian keeps PostgreSQL's server off the path.
    compgen -G "/usr/lib/postgresql/*/bin/initdb" >/dev/null ||
        compgen -G "$tools/usr/lib/postgresql/*/bin/initdb" >/dev/null || missing+=(postgresql)
    [ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
    use_unpacked_libraries
}
