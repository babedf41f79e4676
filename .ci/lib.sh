# shellcheck shell=bash
# Shared by CI's checks, the rigs and the benchmarks: installs what is missing, once.

# Where tools that no system package provides are kept.
TOOLS=${PMCOUNT_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/pmcount-tools}

# apt_install PACKAGE...: Debian packages.
apt_install() {
    local package missing=() as_root=()
    for package; do
        [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq >&2
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-remove \
        -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

# conda_env NAME PACKAGE...: conda-forge packages in "$TOOLS/NAME".
conda_env() {
    local prefix=$TOOLS/$1 wanted=${*:2}
    [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$wanted" ] || return 0
    rm -rf "$prefix"
    micromamba create -y -q -p "$prefix" -c conda-forge "${@:2}" >&2
    echo "$wanted" >"$prefix/.packages"
}
