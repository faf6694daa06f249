# shellcheck shell=bash
# Sourced by `tests/run fleet`. Installs what is missing of Java, Maven, Kafka and Flink, and exports
# EDGE_KAFKA_JARS and EDGE_FLINK_JARS. Only a missing JDK or openssl needs root.

fleet_folder=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
fleet_tools=${fleet_folder%/tests/fleet}/target/tools

fleet_apt() {
    echo "Installing $* with apt-get" >&2
    local as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

fleet_has_jdk() {
    local version
    version=$(javac -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p') && [ "${version:-0}" -ge 17 ]
}

fleet_maven() {
    if command -v mvn >/dev/null; then
        mvn "$@"
        return
    fi
    local version=3.9.9
    if [ ! -x "$fleet_tools/apache-maven-$version/bin/mvn" ]; then
        echo "Installing Maven $version in $fleet_tools" >&2
        curl -fsSL "https://repo.maven.apache.org/maven2/org/apache/maven/apache-maven/$version/apache-maven-$version-bin.tar.gz" |
            tar -xz -C "$fleet_tools" || return
    fi
    "$fleet_tools/apache-maven-$version/bin/mvn" "$@"
}

# The copy of the list is written last, so a broken download or a changed list installs again.
fleet_jars() {
    local list=$fleet_folder/$1.xml jars=$fleet_tools/$1
    cmp -s "$list" "$jars/installed.xml" && return
    echo "Installing $1 from Maven Central in $jars" >&2
    rm -rf "$jars" && mkdir -p "$jars" &&
        fleet_maven --batch-mode --quiet --file "$list" -DincludeScope=runtime -DoutputDirectory="$jars" \
            org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies &&
        cp "$list" "$jars/installed.xml"
}

fleet_has_jdk || fleet_apt default-jdk-headless curl || return
fleet_has_jdk || { echo "Kafka and Flink need a JDK 17 or newer on PATH" >&2 && return 1; }
command -v openssl >/dev/null || fleet_apt openssl || return
fleet_jars kafka || return
fleet_jars flink || return
export EDGE_KAFKA_JARS=$fleet_tools/kafka EDGE_FLINK_JARS=$fleet_tools/flink
