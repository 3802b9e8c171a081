# shellcheck shell=bash
# Installs the packages that are missing, and only those. For bash 3.2, to be sourced.

KINGLET_DEV_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/kinglet-dev

die() {
  echo "error: $*" >&2
  exit 1
}

apt_install() {
  local package missing=() as_root=(env)
  for package in "$@"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null ||
      missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0
  [[ $(id -u) == 0 ]] || as_root=(sudo env)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    "${missing[@]}" >&2
}
